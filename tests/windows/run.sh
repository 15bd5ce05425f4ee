#!/usr/bin/env bash
# Tests Forge with Python for Windows under wine, and its hooks with PowerShell for Linux.
#
#   run.sh PYTHON [PYTEST ARGUMENT...]    With arguments, only those tests run, under wine.
#
# It needs root, Debian on x86_64 and micromamba. What it installs goes outside the checkout.
set -euo pipefail
python=$1
shift
folder=${TEST_WINDOWS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/forge-budget/test-windows}
conda=(micromamba create -q -y -r "$folder/conda" --override-channels -c conda-forge)
for_tests=(pytest pytest-timeout jsonschema 'psycopg[binary]')
mkdir -p "$folder/home"

# Runs a Windows program with only loopback for a network. Python needs a pipe for its output.
# Microsoft's C runtime is used, because wine's own sets no errno when a file is locked.
windows() {
    env -i PATH=/usr/bin:/usr/sbin:/bin HOME="$folder/home" USER=dev LANG=C.UTF-8 \
        WINEPREFIX="$folder/prefix" WINEDEBUG=-all \
        WINEDLLOVERRIDES='ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe=' \
        WINEPATH="Z:$folder/python;Z:$folder/python/Scripts;Z:$folder/python/Library/bin" \
        unshare --net sh -c 'ip link set lo up && exec wine "$@"' sh "$@" 2>&1 </dev/null | cat
}

if ! command -v wine >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        wine wine64 iproute2 binutils
fi
[ -x "$folder/powershell/bin/pwsh" ] || "${conda[@]}" -p "$folder/powershell" powershell
if [ ! -f "$folder/python/bcryptprimitives.dll" ]; then
    "${conda[@]}" -p "$folder/python" --platform win-64 python=3.11 nodejs=20
    # micromamba puts pip where Linux would look, and Windows cannot tell that `lib` from `Lib`.
    cp -r "$folder"/python/lib/python*/site-packages/. "$folder/python/Lib/site-packages/"
    rm -rf "${folder:?}/python/lib" "${folder:?}/python/bin"
    # Wine 8 lacks the one function of this library that extensions in Rust import.
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' \
        >"$folder/shim.def"
    ld -m i386pep -shared -e 0 "$folder/shim.def" -o "$folder/python/bcryptprimitives.dll"
fi
[ -d "$folder/prefix" ] || windows winecfg -v win10
# Windows shares each drive under this name.
mkdir -p "$folder/prefix/dosdevices/unc/localhost"
ln -sfn "$folder/prefix/drive_c" "$folder/prefix/dosdevices/unc/localhost/c\$"

rm -f "$folder"/wheels/forge_budget-*.whl
"$python" -m pip wheel -qq --no-deps -w "$folder/wheels" .
# pip goes by the system that it runs on, so colorama, which only Windows needs, must be named.
"$python" -m pip download -qq --only-binary=:all: --platform win_amd64 --python-version 3.11 \
    -c constraints.txt -d "$folder/wheels" "$folder"/wheels/forge_budget-*.whl colorama "${for_tests[@]}"
install=(windows python -m pip install -q --no-index --find-links "Z:$folder/wheels")
"${install[@]}" forge-budget "${for_tests[@]}"
"${install[@]}" --force-reinstall --no-deps forge-budget

# portable.txt leaves out the tests that need git, a provider's SDK, links or other things of POSIX.
(($#)) || set -- @tests/windows/portable.txt tests/windows/test_windows.py
windows python -m pytest -q -p no:cacheprovider "$@"
if [ "$1" = @tests/windows/portable.txt ]; then
    PATH="$folder/powershell/bin:$PATH" "$python" -m pytest -q tests/windows/test_powershell.py
fi
