"""On ``PYTHONPATH``, this gives a command and its workers a simulated GPU once they want torch."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder


class _Finder:
    def find_spec(self, name, path, _=None):
        if name != "hubbub.training.devices":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_simulate(module):
            load(module)
            import_module("simulated_gpu").install(module)

        spec.loader.exec_module = load_and_simulate
        return spec


sys.meta_path.insert(0, _Finder())
