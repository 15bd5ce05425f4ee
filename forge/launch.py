"""Starts Forge. A call goes to the worker if it can, and otherwise this process makes it.

Installed hooks run this file as `python -SP launch.py HOST`, which skips `site` and so saves a
third of a hook's time. The worker is started as `python -SP launch.py --serve SECONDS`.
"""

import sys


def main() -> int:
    """Run the command line in a process that does nothing else."""
    from forge.worker.client import Call

    call = Call(sys.argv[1:])
    try:
        call.exit_through_worker()
    except KeyboardInterrupt:
        return 130
    if __name__ == "__main__":
        _load_site()
    from forge.cli import script

    return script(call)


def _load_site() -> None:
    """Find Forge's libraries, as an interpreter without `-S` does when it starts."""
    import site

    sys.path.pop()
    site.main()


if __name__ == "__main__":
    sys.path.append(__file__.rsplit("/", 2)[0])
    if sys.argv[1:2] == ["--serve"]:
        import forge  # noqa: F401 - Loaded now, so that no other copy on the path takes its place.

        _load_site()
        from forge.cli.worker_process import serve

        sys.exit(serve(float(sys.argv[2])))
    sys.argv[1:1] = ["hooks", "run"]
    sys.exit(main())
