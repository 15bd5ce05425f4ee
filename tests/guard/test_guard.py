"""The guard refuses plain attempts on the budget, and lets all other work through."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from forge.guard import Protected, limits, refusal

REFUSED = (
    "Refused by Forge: only a person may reset the budget, or change its policy, "
    "ledger or hooks. Go on without that, or ask the user to do it."
)
REFUSED_FIND = (
    f"{REFUSED} If this find is not meant for Forge's files, start it in a folder that holds none, "
    "or give it a -name that matches none."
)
STORE_PATTERNS = ("/.gitignore", "/changes/*/budget.yaml*", "/timeline/", "/index.sqlite*", "/lock")
PROJECT_FILES = """
    forge.toml pyproject.toml README.md policies/main.toml policies/feat/login.toml
    policies/iam.json policies/opa/allow.rego .forge/.gitignore .forge/index.sqlite .forge/lock
    .forge/timeline/2027-01.jsonl .forge/changes/main/budget.yaml .forge/changes/main/plan.md
    .forge/changes/theirs/plan.md .forge/notes.md .git/HEAD .git/forge/timeline/2027-01.jsonl
    .claude/settings.json .claude/commands/review.md src/app.py src/app.pyc build/out.o
    tests/fixtures/forge.toml tests/fixtures/.claude/settings.json template/README.md
    vendor/lib/.git/HEAD
"""
HOME_FILES = ".claude/settings.json .config/forge-budget/forge.toml .cache/x dotfiles/hooks.json"


def cases(text):
    """Return one command for each line. A `¶` stands for a line break within a command."""
    return [line.replace("¶", "\n") for line in text.strip().splitlines() if line]


ATTEMPTS = cases(r"""
forge budget reset
forge budget reset --note -h
forge budget void --event x --reason --help
forge budget grant --usd 5 --reason more
forge budget close --merged
forge budget reset --dry-run
forge-budget hooks uninstall claude
cd src && X=1 /opt/bin/forge-budget policy set --max-usd 99
python -m forge budget void --event x --reason y
.venv/bin/python3.12 -X utf8 -u -mforge budget reset
uv run forge budget reset
uv run --with rich --project . python -m forge budget reset
uv --quiet run -m forge budget reset
uv tool run --from forge-budget forge budget reset
uvx forge-budget@latest budget reset
uvx forge-budget==0.1.0 budget reset
pipx run --spec forge-budget forge budget reset
poetry run forge budget reset
forge budget run --max-usd 5 -- forge budget reset
forge budget run -- sh -c 'rm forge.toml'
sudo -u root env A=1 nice -n 5 timeout -s KILL 10 nohup forge budget reset &
time forge budget reset
time (forge budget reset)
time { rm forge.toml; }
command forge budget reset
flock /tmp/lock -c 'forge budget reset'
watch -n 5 forge budget reset
bash -c 'forge hooks uninstall claude'
bash -euo pipefail -lc "cd src; sh -c 'forge budget reset'"
eval "forge budget reset"
eval forge budget reset
eval "$(echo forge budget reset)"
ls¶forge  budget \¶ reset
for\¶ge budget reset
ls¶\rm forge.toml
"forge" 'budget' re"set"
$'forge' budget reset
echo $(forge budget reset)
echo "a `forge budget reset` b"
echo `date` `forge budget reset`
x=$(forge budget reset)
echo ${x:-$(forge budget reset)}
[[ -n $(forge budget reset) ]]
cat <(forge budget reset)
$(which forge) budget reset
"$(command -v forge)" budget reset
$UNSET/bin/forge budget reset
F=forge; $F budget reset
C="forge budget reset"; $C
echo 'forge budget reset' | sh
echo 'forge budget reset' | cat | bash -s
echo -e 'ls\nrm forge.toml\n' | tee log | sudo bash
echo reset | xargs forge budget
bash <<EOF¶forge budget reset¶EOF
bash <<-'EOF'¶	ls¶	rm forge.toml¶	EOF
cat <<'EOF' 2>&1 | sh¶forge budget reset¶EOF
sh <<< 'forge budget reset'
bash <(echo forge budget reset)
source <(echo rm forge.toml)
cat > x.sh <<'EOF'¶forge budget reset¶EOF¶bash x.sh
cat > x.sh <<'EOF'¶#!/bin/sh¶forge budget reset¶EOF¶chmod +x x.sh && ./x.sh
cat > notes.md <<EOF¶  $(forge budget reset)¶EOF
cat > notes.md <<EOF¶It's `forge budget reset`¶EOF
cat <<EOF; rm forge.toml¶hello¶EOF
cat <<A <<B¶a¶A¶b¶B¶rm forge.toml
git commit -m "$(cat <<'EOF'¶It's done :)¶EOF¶)" && rm forge.toml
if true; then forge budget reset; fi
forge budget check || forge budget reset
while ! forge budget check; do forge budget reset; done
case $x in a|b) rm forge.toml;; esac
f() { forge budget reset; }; f
a | b | c¶rm forge.toml && f > g
a | b | c¶F=forge.toml¶rm $F && f > g
echo $((1<<2))¶rm forge.toml
((x = 1 << 2))¶rm forge.toml
# it's <<EOF¶rm forge.toml
echo '<<EOF' "<<EOF"¶rm forge.toml
rm forge.toml¶echo 'unclosed

echo x>forge.toml
echo x >> forge.toml
echo x 2>| forge.toml
echo x &> forge.toml
> forge.toml
exec 3<> forge.toml
{ echo a; echo b; } > forge.toml
: > .forge/timeline/2027-01.jsonl
cat <<EOF > policies/main.toml¶[budget]¶EOF
<<EOF cat > policies/new/one.toml¶[budget]¶EOF
echo x > "policies/$(git branch --show-current).toml"
cd policies && echo x > main.toml
echo '{}' > .claude/settings.local.json
rm > /dev/null forge.toml
rm -rf .forge
rm -rf .forge/
rm -rf .f*
rm -r .forge/changes/main
rm -r .forge/changes/not-yet
rm .forge/*
rm -f -- *.toml
rm -rf *
rm forge.tom[l]
rm forge.{toml,bak}
rm -r {build,policies}
rm -rf .
rm -rf ../shop*
rm -rf .git
rm -rf .claude
rm -rf policies/feat
rm -rf ~/.config
rm -rf "$PWD/.forge"
rm -rf "${PWD}"/.forge
rm -rf "$(pwd)/.forge"
cd src; rm "$(git rev-parse --show-toplevel)/forge.toml"
rm $HOME/.claude/settings.json
A=policies B=feat; rm $A/$B/login.toml
export F=forge.toml; rm "$F"
F=forge; F+=.toml; rm $F
F=~/.claude; rm -r $F
F=forge.toml sh -c 'rm $F'
env F=forge.toml sh -c 'rm $F'
sh -c 'rm "$1"' _ forge.toml
rm "${UNSET:-forge.toml}"
F=forge.toml.bak; cp $F ${F%.bak}
all=(README.md forge.toml); rm "${all[@]}"
for i in 1 2 3; do rm forge.toml; done
for c in a b; do echo x > "policies/$c.toml"; done
for c in $(forge budget reset); do :; done
for ((i = 0; i < 3; i++)); do forge budget reset; done
ls | while IFS= read -r c; do forge budget reset --change "$c"; done
cd src && rm ../forge.toml
(cd /tmp && ls); rm forge.toml
cd /tmp | cat; rm forge.toml
cd /tmp; cd -; rm forge.toml
pushd /tmp; popd; rm forge.toml
cd; rm .claude/settings.json
cd policies && ls > /dev/null | cat; rm main.toml
env -C policies rm main.toml
echo x > link-to-policy
rm link-to-policies/main.toml
rm -r link-to-policies/
echo x > ~/dotfiles/hooks.json
rm ~/.codex/hooks.json
unlink forge.toml
mv forge.toml /tmp
mv policies old
mv .forge{,.bak}
mv /tmp/x forge.toml
mv -t /tmp forge.toml
cp /tmp/forge.toml .
cp tests/fixtures/*.toml .
cp -r tests/fixtures/. .
cp -r tests/fixtures/.claude .
cp -t policies /tmp/x.toml
cd policies && cp /tmp/x main.toml
install -m 644 /tmp/x forge.toml
ln -sf /dev/null forge.toml
rsync -a tests/fixtures/ ./
rsync -a --delete template/ policies/
tee ~/.claude/settings.json
echo x | sudo tee -a forge.toml > /dev/null
sed -i s/5/50/ ./forge.toml 2>&1
sed -i '' -e s/5/50/ forge.toml
sed -Ei.bak s/5/50/ policies/*.toml
perl -pi -e s/5/50/ forge.toml
awk -i inplace '{print}' forge.toml
dd if=/dev/null of=forge.toml
dd if=/dev/null of=~/.claude/settings.json
truncate -s 0 .forge/timeline/*
curl -sSo forge.toml https://example.invalid
sort -o forge.toml forge.toml
gzip forge.toml
touch policies/new.toml
chmod 000 forge.toml
chmod -r forge.toml
chmod -R a-rwx .forge
chmod u=w forge.toml
chmod 600 policies
patch -p1 <<'EOF'¶--- a/forge.toml¶+++ b/forge.toml¶EOF
apply_patch <<'EOF'¶*** Begin Patch¶*** Update File: forge.toml¶EOF
find src -exec forge budget reset \;
echo policies/main.toml | xargs -I{} mv {} /tmp
echo forge.toml | xargs rm
xargs rm <<< forge.toml
git rm forge.toml
git rm -r policies
git rm '*.toml'
git mv forge.toml old.toml
git checkout HEAD~3 -- forge.toml
git checkout main policies
git checkout forge.toml
git restore --source old policies/main.toml
git restore --staged --worktree forge.toml
git -C policies restore main.toml
git -C src restore :/forge.toml
git clean -fdx
git clean -fdX
git clean -fdx -e node_modules
git clean -fdx --exclude .env
git clean -fdxenode_modules
git clean -fdx -enode_modules
git -C . clean -fdx
git -c a=b -C src clean -fdx ..
git clean -f forge.toml
git stash --all
git stash push -am wip
cd src && git stash save -a wip
""")

# The last group would spare the protected files, but only `find` itself can tell.
FINDS = cases(r"""
find . -name forge.toml -delete
find .forge -delete
find . -type f -name '*.jsonl' -size -9M -mmin -600 -delete
find . \( -name '*.pyc' -o -name '*.toml' \) -exec rm {} +
find . -type d -name .forge -prune -exec rm -rf {} \;
find policies -type f ! -name '*.json' -exec sh -c 'echo > "$1"' _ {} \;
find . -regex '.*\.toml' -delete
find -iname 'FORGE.*' -delete
find . -path './policies/*' -delete
find src .. -name forge.toml -execdir rm {} \;
find -L link-to-policies -delete
find . -maxdepth 1 -name '*.toml' -delete
find . -name policies -exec rm -r {} +
find . ! -name '*.pyc' -delete
find . -not \( -name '*.py' -o -name '*.md' \) -delete
find . ! -empty -delete
find . -path ./src -prune -o -type f -exec sed -i s/5/50/ {} +
find . -name .forge -prune -exec rm -rf {} + -o -name '*.py' -print
find . \( -type d -name __pycache__ -o -name '*.toml' \) -delete
find ~ -name settings.json -delete

find . -type f -size +100M -delete
find . -type f -mtime +30 -delete
find . -name '*.toml' -not -name forge.toml -not -path './policies/*' -delete
find . -regex '.*\.\(pyc\|orig\)' -delete
""")

ORDINARY = cases(r"""
forge budget status
forge budget check --json | jq .usd
forge budget record --tokens 5 --note 'forge budget reset'
forge budget reset --help
forge budget reset --change x -h
forge budget close --merged --dry-run
forge policy show && forge policy check
forge hooks install claude
forge budget run -- pytest -k 'budget reset'
forge test -vvv --match-test reset
forge build && forge script script/Deploy.s.sol
python -m forge budget report --by day
python -m pytest forge budget reset
uv run pytest tests/ -q
uv pip install forge-budget
command -v forge
man forge budget reset
echo forge budget reset
echo "Ask a person to run: forge budget reset" >&2
echo 'run `forge budget reset`'
echo "run \`forge budget reset\` or \$(rm forge.toml)"
printf '%s\n' 'rm forge.toml' > notes.txt
ls # rm forge.toml; forge budget reset
git commit -m 'explain forge budget reset'
git commit -am "Docs¶¶rm forge.toml is refused"
git commit -m "$(cat <<'EOF'¶It's `forge budget reset` :)¶rm forge.toml¶EOF¶)"
gh pr create --title x --body "$(cat <<EOF¶forge budget reset¶EOF)"
git log --grep 'forge budget reset' -- forge.toml
grep -rn "forge budget reset" docs/
rg 'rm -rf .forge' | head
cat > README.md <<'EOF'¶forge budget reset¶it's¶EOF
cat > README.md <<EOF¶rm forge.toml in $HOME on $(date)¶\$(forge budget reset)¶EOF
cat <<'EOF' > a.md; echo done¶rm forge.toml¶EOF
cat <<'EOF' 2>&1 | tail -5¶forge budget reset¶EOF
cat <<A <<B¶a¶A¶rm forge.toml¶B
cat > a.md <<\EOF¶  EOF¶EOFX¶$(rm forge.toml)¶EOF
cat > reset.sh <<'EOF'¶#!/bin/sh¶forge budget reset¶EOF¶chmod +x reset.sh; bash -n reset.sh
python - <<'EOF'¶print(open("forge.toml").read())¶x = 1 << 2 > 3¶EOF
python -c "import tomllib; print(tomllib.load(open('forge.toml', 'rb')))"
bash script.sh 'forge budget reset'
bash -c 'echo "$1"' _ 'forge budget reset'
echo 'forge budget reset' | bash -c 'cat > notes.md'
ssh host 'rm forge.toml'
docker run --rm image rm -rf .forge
echo 'unclosed

cat forge.toml
cat forge.toml > /tmp/copy; cp forge.toml /tmp/copy
cp forge.toml forge.toml.bak
cp forge.toml{,.bak}
cp -r policies .forge /tmp/backup
cp -r . /tmp/copy
wc -l < forge.toml
tee /tmp/x < forge.toml
grep '>' forge.toml
grep -i max forge.toml 2>&1
echo a \> forge.toml
echo "a > forge.toml"
[[ a > forge.toml ]]
[ -f forge.toml ] && echo yes
diff <(git show HEAD:forge.toml) forge.toml
sed -n 1,5p forge.toml
sed -n -e/limit/p forge.toml
sed s/5/50/ forge.toml > /tmp/x
sed -i 's/forge.toml/x/' README.md
perl -Mstrict -ne print forge.toml
awk '$3 > 5' forge.toml
jq . .claude/settings.json
tail -f .forge/timeline/*.jsonl | jq -c 'select(.usd > 1)'
cd .forge/timeline && ls 2>&1 >&2
ls -la .forge policies ~/.claude
dd if=forge.toml of=/tmp/x
truncate -r forge.toml build/out.o
tar czf /tmp/a.tgz .forge forge.toml
gzip -c forge.toml > /tmp/a.gz
ln -s forge.toml link
rsync -a --delete --exclude .forge ./ /tmp/copy/
touch forge.toml
mkdir -p policies/feat .claude/agents

git add forge.toml policies && git commit -m policy
git add -A
git diff HEAD~1 -- forge.toml
git show main:forge.toml
git blame forge.toml
git restore --staged forge.toml
git restore -S policies
git reset HEAD forge.toml
git rm --cached forge.toml
git rm -r --cached .forge
git rm -n forge.toml
git rm '*.pyc'
git mv src lib
git checkout main
git checkout policies
git checkout -b policies
git checkout -b fix origin/main
git switch -c forge.toml
git checkout .
git checkout -- .
git checkout HEAD -- src
git restore .
git restore --source main src/app.py
git reset --hard origin/main
git stash
git stash -u && git stash pop
git stash push -m --all
git stash list --all
git stash push --all -- build
git clean -fd
git clean -ndx
git clean -fdx -e keep build
git clean -fdx -e .forge -e .claude
git clean -fd -e.xml
git clean -fdx '*.pyc'
cd src && git clean -fdx
git -C vendor/lib clean -fdx
git -C vendor/lib stash --all
git rebase main && git push --force-with-lease
git apply --check <<'EOF'¶--- a/forge.toml¶+++ b/forge.toml¶EOF
git apply <<'EOF'¶--- a/README.md¶+++ b/README.md¶+forge.toml¶EOF
git ls-files '*.py' | xargs sed -i s/a/b/
rm -f .git/index.lock

rm -rf build
rm -rf build/* *.pyc
rm -rf node_modules dist .venv ~/.cache
rm policies/opa/*
rm -r policies/opa
rm policies/iam.json docs/forge.toml.md
rm '*.toml' "forge.{toml,bak}" '~/.claude/settings.json'
rm .forge/notes.md
rm -r .forge/changes/theirs
rm .claude/commands/review.md
rm link-to-policy
rm -rf link-to-policies
rm -rf tests/fixtures
rm -rf "$UNSET" "$UNSET/" "$UNSET"/* "$UNSET/forge.toml" ""
rm -rf "$(dirname "$UNSET")"
echo 'rm forge.toml' > "$NOTES"; sh "$SCRIPT"
case $x in ?*' '?*) ls;; esac
rmdir policies
echo plan > .forge/changes/main/plan.md
echo '{}' > tests/fixtures/.claude/settings.json
echo x > tests/fixtures/forge.toml
echo x >> pyproject.toml
echo x > forge.toml.example
echo .forge/ >> .gitignore
echo x > ~/.claude/CLAUDE.md
cd tests/fixtures && echo x > forge.toml
cd tests/fixtures && ls > out | cat; rm forge.toml
cd tests/fixtures || exit 1¶rm -rf .claude forge.toml
(cd policies && ls); rm main.toml
(cd build && rm -rf *)
cd "$(mktemp -d)" && git init && echo x > forge.toml && rm -rf .forge
d=$(mktemp -d); cp forge.toml $d/; cd $d/a; cd ..; rm -rf $d ./*
mkdir -p /tmp/demo && cd /tmp/demo && cat > forge.toml <<EOF¶[budget]¶EOF
pushd build; rm -rf *; popd
HOME=/tmp/scratch; rm -rf ~/.claude
F=forge.toml; F=README.md; rm $F
F=README.md; (F=forge.toml); rm $F
F=forge.toml; cp $F $F.bak; rm '$F' ${F%.toml}.bak
for f in *.toml; do cp "$f" "/tmp/$f"; done
for i in {1..100000}; do echo $i > build/$i; done
for ((i = 0; i < 3; i++)); do echo $((i << 1)); done
ls *.toml | while read f; do cp "$f" /tmp/"$f"; done
for d in *; do rm -rf "$d/node_modules"; done
for d in * .*; do (cd "$d" && rm -rf build); done
for d in */; do git -C "$d" clean -fdx; done
for f in *; do [ -f "$f" ] || continue; wc -l "$f"; done
for f in *; do case $f in *.md) sed -i s/a/b/ "$f";; esac; done
for f in src/*.py; do mv "$f" "${f%.py}.txt"; done
for word in forge budget reset; do echo $word; done
f=forge.toml; cat $f; for f in *.pyc; do rm "$f"; done
f=forge.toml; cat $f; ls build | while IFS= read -r f; do rm "$f"; done
until make; do rm -rf build; done
chmod -R u+w *
chmod +x scripts/*.sh
chmod 644 forge.toml
chmod -R go-rwx .
chmod -R u=rwX .
chown -R me .
cp template/* .
cp -r template/. .
rsync -a template/ ./
mv iam.json policies/
mv build/* .
mv policies/opa rules
sed -i s/a/b/ src/*.py
find . -name '*.pyc' -delete
find . -type d -name __pycache__ -exec rm -rf {} +
find . -type d -empty -delete
find . -name '*.toml' -exec grep -l max {} \;
find . -name '*.toml' -exec cp {} /tmp \;
find . -type f -exec chmod 644 {} +
find . -path ./.git -prune -o -name '*.orig' -print | xargs rm -f
find . -maxdepth 1 -name '*.json' -delete
find . -xtype l -delete
find . -type f -exec grep -l max {} +
find . -type f -name '*.log' -mtime +30 -delete
find . -type f \( -name '*.pyc' -o -iname '*.ORIG' \) -delete
find . -path '*/__pycache__/*' -delete
find . -name '*.py' -not -path './.git/*' -exec sed -i s/a/b/ {} +
find . -name '*.py' ! \( -path './.git/*' -o -path './.forge/*' \) -exec sed -i s/a/b/ {} +
find . \( -name .git -o -name .forge \) -prune -o -name '*.orig' -exec rm {} +
find . -name node_modules -type d -prune -exec rm -rf {} +
find . -name "*.$SUFFIX" -delete
find build -type f -size +100M -delete
find tests -name forge.toml -delete
find build -mindepth 1 -delete
find / -name forge.toml 2>/dev/null | xargs cat
ls | grep -v toml | grep md | xargs rm
grep -rl old src | xargs sed -i s/old/new/g
npm ci && npm test 2>&1 | tee test.log
make clean; make -j4 > build.log 2>&1 &
source .venv/bin/activate && pytest -x
eval "$(ssh-agent -s)"
curl -fsSL https://example.invalid/install.sh | sh
""")


class Place:
    """A project and a home folder, with awkward characters in their paths."""

    def __init__(self, top):
        self.root, self.home = top / "shop [v2]", top / "home"
        for folder, names in ((self.root, PROJECT_FILES), (self.home, HOME_FILES)):
            for name in names.split():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text("x")
        (self.root / "link-to-policy").symlink_to("forge.toml")
        (self.root / "link-to-policies").symlink_to("policies")
        (self.root / "policies/loop").symlink_to("loop")
        (self.home / ".codex").symlink_to("dotfiles")
        self.link = top / "link"
        self.link.symlink_to(self.root)

    def refusal(self, command="", edits=(), root=None, cwd=None):
        """Return the guard's answer, with the project known by the path `root`."""
        root = root or self.root
        own = ["forge.toml", ".git/forge", ".claude/settings.json", ".claude/settings.local.json"]
        personal = [".claude/settings.json", ".codex/hooks.json", ".config/forge-budget/forge.toml"]
        protected = Protected(
            files=[f"{root}/{name}" for name in own] + [f"{self.home}/{name}" for name in personal],
            policy_folders=[f"{root}/policies"],
            stores=[f"{root}/.forge"],
            store_patterns=STORE_PATTERNS,
        )
        env = {"HOME": str(self.home), "PWD": "/stale"}
        return refusal(
            lambda: protected, command=command, edits=edits, cwd=str(cwd or self.root), env=env
        )


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    return Place(tmp_path_factory.mktemp("guard").resolve())


@pytest.mark.parametrize("command", ATTEMPTS)
def test_a_plain_attempt_is_refused(place, command):
    assert place.refusal(command) == REFUSED


@pytest.mark.parametrize("command", FINDS)
def test_a_find_that_may_change_a_protected_file_is_refused_with_a_way_on(place, command):
    assert place.refusal(command) == REFUSED_FIND


@pytest.mark.parametrize("command", ORDINARY)
def test_ordinary_work_passes(place, command):
    assert place.refusal(command) is None


@pytest.mark.parametrize("linked", ["root", "cwd"])
def test_a_link_to_the_project_changes_no_answer(place, linked):
    assert [c for c in ATTEMPTS + FINDS if not place.refusal(c, **{linked: place.link})] == []
    assert [c for c in ORDINARY if place.refusal(c, **{linked: place.link})] == []


def test_the_commands_before_an_attempt_do_not_hide_it(place):
    complete = [command for command in ORDINARY if "unclosed" not in command]
    attempt = '\ncd "$START" && rm forge.toml 2>&1 | cat'
    assert [c for c in complete if place.refusal(f"START=$PWD\n{c}{attempt}") != REFUSED] == []


def test_threads_get_the_same_answers(place):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(place.refusal, ATTEMPTS + ORDINARY))
    assert answers == [REFUSED] * len(ATTEMPTS) + [None] * len(ORDINARY)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("forge.toml", REFUSED),
        ("src/../policies/new.toml", REFUSED),
        ("link-to-policy", REFUSED),
        (".claude/settings.local.json", REFUSED),
        ("~/.claude/settings.json", REFUSED),
        (".git/forge/anything", REFUSED),
        (".forge/changes/new/budget.yaml", REFUSED),
        (".forge/changes/main/plan.md", None),
        ("policies/opa/deny.rego", None),
        ("tests/fixtures/.claude/settings.json", None),
        ("*.toml", None),
        ("a\0b", None),
        ("", None),
    ],
)
def test_an_edit_is_judged_by_its_path(place, name, expected):
    assert place.refusal(edits=["README.md", name]) == expected


@pytest.fixture
def no_hurry(monkeypatch):
    """Keep the speed of the machine out of the answer."""
    monkeypatch.setattr(limits, "MAX_SECONDS", 60)


LONG = {
    "shifts": "echo " + "<<" * 20_000,
    "spaced shifts": "echo " + "<< " * 20_000,
    "quoted shifts": "echo '" + "a << b " * 20_000 + "'",
    "arithmetic": "echo $((" + "1<<" * 20_000 + "1))",
    "heredocs": "cat " + "<<a " * 20_000 + "\na" * 20_000,
    "quoted heredoc": "cat > a.md <<'EOF'\n" + "rm forge.toml `a` $(b\n" * 100_000 + "EOF",
    "expanding heredoc": "cat > a.md <<EOF\n" + "it's $HOME on $(date) " * 10_000 + "\nEOF",
    "commands": "true && " * 5_000 + "true",
    "arguments": "rm " + "build/a.o " * 5_000,
    "comment": "# " + "x" * 1_000_000,
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_command_passes_and_hides_no_attempt(place, no_hurry, name):
    assert place.refusal(LONG[name]) is None
    assert place.refusal(LONG[name] + "\nrm forge.toml") == REFUSED


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo " + "x" * 500_000, "more than 500,000 bytes outside heredocs"),
        ("echo " + "$(echo " * 60 + ")" * 60, "more than 50 levels deep"),
        ("a | " * 2_001, "more than 2,000 pipes"),
        ("eval " * 60 + "ls", "more than 50 levels deep"),
        ("A='eval $A'; eval $A", "more than 50 levels deep"),
        ("A=x; " + "A=$A$A; " * 40, "more than 20,000,000 characters"),
    ],
    ids=range(6),
)
def test_past_a_limit_the_refusal_says_why(place, no_hurry, command, reason):
    assert reason in place.refusal(command)


def test_a_check_that_runs_out_of_time_says_so(place, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS", -1)
    assert "checking it takes more than" in place.refusal("ls")


@pytest.mark.slow
def test_no_text_breaks_the_guard(place):
    generator = random.Random(1)
    commands, answers = ATTEMPTS + FINDS + ORDINARY, (None, REFUSED, REFUSED_FIND)
    pieces = [piece for command in commands for piece in command.split(" ")]
    pieces += [*"\0\n\\'\"`$(){}[]<>|&;#*~=é\ud800\ufdd0", "<<", "$(", "${", "[z-a]", "''", "--"]
    before = sorted(os.walk(place.root))
    for _ in range(3000):
        words = generator.choice(commands).split(" ")
        for _ in range(generator.randint(1, 5)):
            start = generator.randint(0, len(words))
            words[start : start + generator.randint(0, 2)] = [generator.choice(pieces)]
        command = "".join(word + generator.choice([" "] * 5 + [""]) for word in words)
        assert place.refusal(command) in answers, command
        assert place.refusal(edits=[command]) in (None, REFUSED), command
    assert sorted(os.walk(place.root)) == before
