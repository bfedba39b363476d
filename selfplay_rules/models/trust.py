"""Which code a model may be opened with. A weights file never makes a user's code run by itself."""

import json
from collections.abc import Callable
from contextlib import suppress

from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_common.user_files import STORED, UserFile
from selfplay_rules.rules_file.weights import (
    INIT,
    MODULE_FILE,
    MODULES_FILE,
    RULES_FILE,
    RulesWeights,
)
from selfplay_rules.settings import Source, is_built_in, is_installed, source_of

ALLOW = f'--rules {STORED} (in Python, rules="{STORED}") runs the copy stored beside it'


def code_for(
    model: RulesWeights, rules: str | None, beside: Callable[[str], bytes]
) -> tuple[Source, UserFile | None]:
    """A model's rules, and its network's module if it has one.

    `rules` is what the user gave for them, and `beside` reads a file that is stored with the model.
    Whether edited rules still suit the model shows only once they play its playthroughs.
    """

    def stored(name: str, as_name: str, digest: str | None) -> UserFile:
        with naming(f"its {name}"):
            if (file := UserFile.of(as_name, beside(name))).digest != digest:
                with suppress(
                    InputError, OSError, ValueError, LookupError, TypeError, AttributeError
                ):
                    modules = sorted(json.loads(beside(MODULES_FILE))[name].items())
                    file = UserFile(name=as_name, text=file.text, modules=tuple(modules))
            if file.digest != digest:
                raise InputError("not the file that the model was trained with")
        return file

    module = None
    if model.module_digest:
        if rules != STORED:
            raise InputError(f"its network is a user's Python code: {ALLOW}, if you trust that")
        module = stored(MODULE_FILE, MODULE_FILE, model.module_digest)
    if model.rules_digest is None and is_built_in(model.rules):
        return model.rules, module
    if rules == STORED:
        return stored(RULES_FILE, f"{model.game}.py", model.rules_digest), module
    if not rules and not is_installed(model.game):
        raise InputError(
            f"the rules of {model.game} are a user's Python code: --rules FILE names your own "
            f"copy, and {ALLOW}, if you trust that"
        )
    source = source_of(rules or model.game)
    if isinstance(source, UserFile):
        source = source.model_copy(update={"name": f"{model.game}.py"})
        if model.playthroughs or source.digest == model.rules_digest:
            return source, module
        with suppress(InputError, OSError):  # With no games to go by, the code must be the same.
            if (own := stored(RULES_FILE, source.name, model.rules_digest)).code == source.code:
                return own, module
    raise InputError(
        f"it was trained on other rules than {rules or 'the installed ones'}: {ALLOW}, and {INIT}"
    )
