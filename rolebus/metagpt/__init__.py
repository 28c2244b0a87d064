"""MetaGPT's module paths, names and defaults. In a script's imports, write `rolebus.metagpt` for `metagpt`."""

import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec

from rolebus.metagpt import _models, _roles, _teams, _values

_PATHS = """schema const utils common file stream_pipe project_repo llm logs config2 configs llm_config context actions
    action action_node action_output add_requirement write_tutorial roles role product_manager architect engineer
    project_manager qa_engineer tutorial_assistant prompts team environment base_env subscription software_company"""
_INSTEAD = dict.fromkeys(["di", "DataInterpreter"], "Use rolebus.teams.analyst.")
_INSTEAD |= dict.fromkeys(["tools", "rag", "research", "researcher", "Searcher"], "Give an Agent tools, or use MCP.")
_INSTEAD |= {"strategy": 'Use react_mode="plan_and_act", and override _plan.', "memory": "Use the role's rc.memory."}


class _Importer(Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if (is_ours := name.startswith(f"{__name__}.")) and (last := name.rpartition(".")[2]) not in _PATHS.split():
            raise ImportError(f"There is no {name}. {_INSTEAD.get(last, 'See docs/from-metagpt.md for what to use.')}")
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def exec_module(self, module: object) -> None:
        """Each module has all the names, since MetaGPT offers most of them under several paths."""
        for file in (_values, _models, _roles, _teams):
            vars(module).update({name: value for name, value in vars(file).items() if not name.startswith("_")})


sys.meta_path.insert(0, _Importer())
logs = import_module(f"{__name__}.logs")
