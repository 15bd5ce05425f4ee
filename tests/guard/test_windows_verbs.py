"""The guard knows the common verbs of PowerShell and cmd, on every system."""

import pytest

from tests.guard.test_guard import REFUSED, Place, cases

ATTEMPTS = cases(r"""
forge.exe budget reset
py -m forge budget reset
Remove-Item forge.toml
remove-item -LiteralPath README.md,forge.toml -Force
Remove-Item . -Recurse -Include *.toml
rm -Path:policies -Recurse
rd /s /q .forge
Set-Content -Value x -Path forge.toml
echo x | Out-File -Encoding utf8 policies/new.toml
New-Item -Path policies -Name new.toml
cp -Destination forge.toml -Path README.md
Move-Item policies build
ren README.md forge.toml
Set-Location policies; del main.toml
pwsh -NoProfile -Command 'Remove-Item .\policies\main.toml'
cmd.exe /c 'del .forge\lock'
""")
ORDINARY = cases(r"""
Remove-Item forge.toml -WhatIf
Remove-Item * -Recurse -Include *.pyc
Set-Content notes.md -Value forge.toml
Set-Content notes.md forge.toml
Copy-Item forge.toml build
Copy-Item -Destination build -Path forge.toml
New-Item -ItemType Directory policies/new
rmdir policies
Rename-Item src/app.py forge.toml
pwsh -File build.ps1
rename
""")


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    return Place(tmp_path_factory.mktemp("verbs").resolve())


@pytest.mark.parametrize("command", ATTEMPTS)
def test_a_plain_attempt_is_refused(place, command):
    assert place.refusal(command) == REFUSED


@pytest.mark.parametrize("command", ORDINARY)
def test_ordinary_work_passes(place, command):
    assert place.refusal(command) is None


def test_case_matters_only_where_it_does_to_the_disk(place):
    is_one_name = (place.root / "Forge.toml").exists()
    assert bool(place.refusal("echo > Forge.toml")) == is_one_name
