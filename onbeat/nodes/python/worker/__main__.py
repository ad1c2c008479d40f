"""Starts a fork server. It is run by its path, because the interpreter may not have onbeat installed."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit("steps need Python 3.9 or later")

    import __future__

    import os
    from importlib.machinery import FileFinder, PathFinder, SourceFileLoader
    from importlib.util import module_from_spec

    here = os.path.dirname(os.path.realpath(__file__))
    sys.path = [entry for entry in sys.path if os.path.realpath(entry) != here]
    spec = PathFinder.find_spec("onbeat", [os.path.normpath(os.path.join(here, "..", "..", "..", ".."))])
    assert spec and spec.loader
    sys.modules["onbeat"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["onbeat"])

    if sys.version_info < (3, 10):  # noqa: UP036
        # The few modules used from onbeat.core annotate with `X | None`, which 3.9 cannot evaluate.
        class LazyAnnotations(SourceFileLoader):
            def get_code(self, fullname: str) -> object:
                return compile(self.get_data(self.path), self.path, "exec", __future__.annotations.compiler_flag)

        core = os.path.join(sys.modules["onbeat"].__path__[0], "core")
        sys.path_importer_cache[core] = FileFinder(core, (LazyAnnotations, [".py"]))

    from onbeat.nodes.python.worker.fork_server import serve

    mark, folder = sys.argv[1:]
    sys.argv[:] = ["onbeat-step"]
    serve(bytes.fromhex(mark), folder)
