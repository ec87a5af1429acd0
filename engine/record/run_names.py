"""Makes the ids of runs, and the readable names that follow from them.

The end of an id spells the name. So the names in use are known from a listing of the runs' folders,
and no run needs to be opened.
"""

import os
from contextlib import suppress

from ..util import paths

# fmt: off
_ADJECTIVES = """
    agile airy alert amber ample azure balmy blue bold brave breezy brief bright brisk bronze busy
    calm candid cheery civil clear clever cobalt cool copper coral cosmic cosy crisp curly daring
    deft dusky eager early easy even fair fancy fast fine firm fleet fluent fond frank free fresh
    frosty gentle giant glad golden grand green happy hardy hazel hearty honest humble icy indigo
    ivory jade jolly keen kind large leafy light lilac lively lofty loyal lucid lucky lunar mellow
    merry mighty mild misty modest neat nimble noble olive pearly plucky polar polite proud quick
    quiet rapid ready regal rosy royal ruby rustic sandy sharp shiny silent silver sleek smart snowy
    snug solar solid spry steady sturdy sunny swift tall tawny teal tidy trusty vivid warm wise
    witty young
""".split()  # noqa: SIM905
_ANIMALS = """
    alpaca badger bat bear beaver bee beetle bison bobcat camel carp cat cobra cod colt condor
    cougar coyote crab crane crow curlew deer dingo dove duck eagle eel egret elk emu falcon ferret
    finch fox frog gecko gibbon goat goose gopher grebe grouse gull hare hawk heron hippo horse
    hound ibex ibis iguana impala jaguar jay kite kiwi koala lamb lark lemur linnet lion lizard
    llama loon lynx macaw magpie marlin marmot marten mink mole moose moth mouse newt ocelot okapi
    orca oriole oryx osprey otter owl panda parrot perch pigeon pike plover pony puffin puma quail
    rabbit raven rhino robin rook salmon seal shark sheep shrew snail snipe squid stoat stork swan
    tapir tern thrush tiger toad toucan trout tuna turtle vole walrus whale wolf wren zebra
""".split()  # noqa: SIM905
# fmt: on
_NAME_DIGITS = 4
# With nearly every name taken, a run shares one. The name then means the newer run.
_TRIES = 100


def new_run_id(named_like: str | None = None) -> str:
    """Returns an id whose name no run has, or else has the name of the id `named_like`."""
    if named_like:
        return _random_id()[:-_NAME_DIGITS] + named_like[-_NAME_DIGITS:]
    taken = _names_in_use()
    ids = (_random_id() for _ in range(_TRIES))
    return next((each for each in ids if default_name(each) not in taken), _random_id())


def default_name(run_id: str) -> str:
    animal, adjective = divmod(int(run_id[-_NAME_DIGITS:], 16), len(_ADJECTIVES))
    return f"{_ADJECTIVES[adjective]}-{_ANIMALS[animal % len(_ANIMALS)]}"


def _random_id() -> str:
    return os.urandom(16).hex()


def _names_in_use() -> set[str]:
    """Returns the default names of the runs on disk, and of those that are starting."""
    names: set[str] = set()
    for folder in (paths.runs_dir(), paths.live_dir("")):
        with suppress(OSError):
            for entry in os.listdir(folder):
                with suppress(ValueError):
                    names.add(default_name(entry))
    return names
