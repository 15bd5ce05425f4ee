"""Starts Forge. A call goes to the worker if it can, and otherwise this process makes it.

Installed hooks run this file as `python -SP launch.py HOST`, so that they wait for neither `site`
nor a console script's imports. The worker is `python -SP launch.py --serve SECONDS FOLDER`.
"""

import sys


def main() -> int:
    """Run the command line in a process that does nothing else."""
    try:
        return _run()
    except (ImportError, FileNotFoundError) as error:  # This happens in the middle of a reinstall.
        sys.stderr.write(f"forge: error: part of Forge is missing ({error}), so install it again\n")
        # A hook's command takes 127, as the shell does, to mean that the program is not there.
        return 127 if sys.argv[1:3] == ["hooks", "run"] else 3


def _run() -> int:
    if __name__ == "__main__":
        _load_own_package()
    from forge.worker.client import Call

    call = Call(sys.argv[1:])
    try:
        call.exit_through_worker()
    except KeyboardInterrupt:
        return 130
    if __name__ == "__main__":
        _find_libraries()
    from forge.cli import script

    return script(call)


def _find_libraries() -> None:
    """Do what an interpreter without `-S` does when it starts."""
    import site

    site.main()


def _load_own_package() -> None:
    """Import the package that holds this file, whatever else is called `forge` on the path."""
    sys.path.insert(0, __file__.rsplit("/", 2)[0])
    __import__("forge")
    del sys.path[0]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        _load_own_package()
        _find_libraries()
        from forge.cli import serve_as_worker

        sys.exit(serve_as_worker(float(sys.argv[2])))
    sys.argv[1:1] = ["hooks", "run"]
    sys.exit(main())
