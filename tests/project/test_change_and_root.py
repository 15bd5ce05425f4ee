"""Finding the change and the root."""

import os
import random
from pathlib import Path

import pytest

from forge.core.names import folder_name, policy_file_name
from tests.support import configure, forge, record, run_git, totals, write


def current():
    return forge("budget check --json").json["change"]


def test_the_flag_beats_the_variable_which_beats_the_branch(repository, monkeypatch):
    run_git("switch", "-c", "feat/login")
    forge("budget record --tokens 1")
    assert Path(".forge/changes/feat%2Flogin/budget.yaml").exists()
    monkeypatch.setenv("FORGE_CHANGE", "task")
    assert current() == "task"
    assert forge("budget check --json --change flag").json["change"] == "flag"


def test_a_detached_head_takes_the_ci_branch_or_else_a_fixed_name(repository, monkeypatch):
    monkeypatch.setenv("GITHUB_HEAD_REF", "")
    run_git("switch", "--detach")
    assert current() == "detached"
    monkeypatch.setenv("GITHUB_REF_NAME", "12/merge")
    monkeypatch.setenv("GITHUB_HEAD_REF", "fix/typo")
    assert current() == "fix/typo"


@pytest.mark.parametrize("backend", ["--merge", "--apply"])
def test_a_rebase_keeps_its_branch(repository, backend):
    for branch in ("topic", "other"):
        run_git("switch", "-c", branch, "main")
        write("file", branch)
        run_git("add", "file")
        run_git("commit", "-m", branch)
    run_git("rebase", backend, "other", "topic", check=False)
    assert not Path(".git/HEAD").read_text().startswith("ref:")
    assert current() == "topic"


def test_the_root_is_the_nearest_marked_parent_unless_named(project, monkeypatch, tmp_path):
    configure("[budget]\nmax_tokens = 1")
    (project / "a/b").mkdir(parents=True)
    monkeypatch.chdir("a/b")
    assert record("--tokens 2").code == 1
    assert (project / ".forge").is_dir()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.setenv("FORGE_ROOT", str(tmp_path / "elsewhere"))
    assert record("--tokens 2").code == 0
    monkeypatch.setenv("FORGE_ROOT", str(tmp_path / "typo"))
    assert record("--tokens 2").code == 2


def test_another_tools_folder_in_home_marks_no_root(monkeypatch):
    (Path.home() / ".forge").mkdir()
    (Path.home() / "notes").mkdir()
    monkeypatch.chdir(Path.home() / "notes")
    record("--tokens 1")
    assert Path(".forge").is_dir()
    assert os.listdir(Path.home() / ".forge") == []


@pytest.mark.parametrize("place", ["../tree", "nested/tree"])
def test_worktrees_share_a_store_and_prefer_their_own_policy_files(repository, monkeypatch, place):
    configure("[budget]\nmax_tokens = 10")
    record("--tokens 6", "topic")
    run_git("worktree", "add", "-b", "topic", place)
    monkeypatch.chdir(place)
    assert forge("budget record --tokens 6").code == 1
    assert not Path(".forge").exists()
    write(repository / "policies/topic.toml", "[budget]\nmax_tokens = 20")
    assert forge("budget check").code == 0
    write("policies/topic.toml", "[budget]\nmax_tokens = 11")
    assert "12/11" in forge("budget check").out


def test_the_worktrees_of_a_bare_repository_share_a_store(repository, monkeypatch, tmp_path):
    run_git("clone", "--bare", ".", "../bare.git")
    for name in ("one", "two"):
        run_git("-C", str(tmp_path / "bare.git"), "worktree", "add", "-b", name, f"../{name}")
        monkeypatch.chdir(tmp_path / name)
        record("--tokens 1")
    assert totals().tokens == 2


def test_forges_files_stay_out_of_git_and_survive_git_clean(repository):
    write(".forge/.gitignore", "theirs.log")
    write(".forge/changes/main/plan.md", "another tool's file")
    forge("budget record --model claude-sonnet-4-5 --input-tokens 7")
    assert run_git("status", "--porcelain", "-uall") == "?? .forge/changes/main/plan.md\n"
    assert "theirs.log\n" in Path(".forge/.gitignore").read_text()
    run_git("clean", "-fd")
    assert totals("main").tokens == 7


@pytest.mark.parametrize(
    "name", ["..", "../../out", "/etc/x", "a\\b", "CON", "x" * 1500, "é" * 300, "\udcff"]
)
def test_any_name_works_and_stays_inside(project, name):
    assert record("--tokens 3", name).code == 0
    assert forge("policy set --max-tokens 2", f"--change={name}").code == 0
    assert record("--tokens 0", name).code == 1
    assert sorted(os.listdir(project.parent)) == ["home", "shop"]
    assert sorted(os.listdir(project)) == [".forge", "policies"]
    assert len(list(Path(".forge/changes").glob("*/budget.yaml"))) == 1


def test_distinct_names_get_distinct_portable_files():
    rng = random.Random(2)
    pieces = [".", "..", "/", "\\", "%", "%2F", "nul", ":", " ", "é", "a" * 70, "~", "*", "\n"]
    names = {"".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(3000)}
    assert len({folder_name(name) for name in names}) == len(names)
    for name in names:
        for part in (folder_name(name), *policy_file_name(name).split("/")):
            assert 0 < len(part.encode()) <= 255
            assert not set(part) & set('/\\:*?"<>|\n')
            assert part[-1] not in ". "
            assert part.partition(".")[0] != "nul"


def test_a_deleted_working_folder_is_named_as_the_cause(project):
    project.rmdir()
    result = forge("budget check --change c")
    assert (result.code, "folder has been deleted" in result.err) == (2, True)
