"""Common sense about homes: where things are usually kept, and what can be done with them.

The generator builds rooms from it, and the expert guesses from it where to look.
"""

from typing import NamedTuple


class Kind(NamedTuple):
    places: tuple[str, ...]  # likeliest first
    traits: tuple[str, ...]  # the PDDL facts that hold for it


_TRAITS = {"w": "cleanable", "h": "heatable", "c": "coolable", "s": "sliceable", "v": "isReceptacleObject"}

# A kind, its traits (washes, heats, cools, slices, vessel) and its places.
_OBJECTS = """
alarmclock     -    desk sidetable dresser shelf diningtable
apple          whcs fridge countertop diningtable microwave sinkbasin garbagecan
book           -    bed desk drawer dresser sidetable shelf sofa
bowl           wcv  cabinet countertop diningtable fridge desk shelf microwave sinkbasin
box            v    sofa diningtable coffeetable dresser sidetable shelf desk
bread          hcs  countertop diningtable fridge microwave
butterknife    w    countertop diningtable drawer sinkbasin
candle         -    countertop toilet cabinet shelf drawer sidetable cart
cd             -    desk drawer dresser sidetable shelf garbagecan safe
cellphone      -    bed desk drawer dresser sidetable armchair safe
cloth          w    countertop bathtubbasin cabinet drawer sinkbasin toilet cart
creditcard     -    sidetable drawer desk shelf dresser coffeetable armchair sofa safe
cup            whcv cabinet countertop diningtable fridge sinkbasin microwave shelf
dishsponge     w    countertop cabinet drawer sinkbasin diningtable garbagecan
egg            whcs fridge countertop sinkbasin diningtable garbagecan microwave
fork           w    countertop drawer diningtable sinkbasin
glassbottle    -    countertop cabinet diningtable sinkbasin fridge garbagecan shelf
handtowel      -    handtowelholder countertop cabinet drawer
kettle         w    stoveburner countertop cabinet diningtable
keychain       -    desk drawer sidetable dresser shelf armchair sofa safe
knife          w    countertop diningtable drawer sinkbasin
ladle          w    countertop drawer diningtable cabinet
laptop         -    bed desk sofa diningtable coffeetable armchair
lettuce        wcs  countertop fridge diningtable sinkbasin
mug            whcv countertop coffeemachine desk cabinet diningtable fridge sinkbasin microwave shelf
newspaper      -    sofa coffeetable diningtable sidetable armchair shelf drawer
pan            wcv  stoveburner countertop cabinet diningtable fridge
papertowelroll -    countertop diningtable garbagecan shelf
pen            -    desk sidetable drawer dresser diningtable shelf garbagecan
pencil         -    desk drawer sidetable dresser diningtable shelf garbagecan
peppershaker   -    countertop cabinet drawer diningtable shelf
pillow         -    bed sofa armchair
plate          whcv countertop cabinet diningtable fridge shelf sinkbasin microwave
pot            wcv  stoveburner countertop fridge cabinet diningtable
potato         whcs countertop fridge diningtable microwave sinkbasin garbagecan
remotecontrol  -    sofa coffeetable armchair dresser sidetable drawer tvstand
saltshaker     -    countertop cabinet diningtable drawer shelf
soapbar        w    countertop sinkbasin toilet bathtubbasin cabinet shelf drawer garbagecan
soapbottle     -    countertop toilet cabinet garbagecan shelf drawer
spatula        w    countertop drawer diningtable sinkbasin
spoon          w    countertop drawer diningtable sinkbasin
spraybottle    -    countertop cabinet toilet garbagecan shelf cart
statue         -    shelf diningtable sidetable coffeetable dresser tvstand
teddybear      -    bed armchair sofa
tissuebox      -    sidetable shelf coffeetable countertop desk dresser drawer
toiletpaper    -    toilet toiletpaperhanger countertop cabinet shelf garbagecan drawer
tomato         whcs countertop fridge diningtable garbagecan sinkbasin microwave
towel          -    towelholder bathtubbasin cart
vase           -    shelf sidetable diningtable tvstand coffeetable dresser cabinet
watch          -    sidetable coffeetable dresser drawer tvstand shelf safe
winebottle     c    countertop diningtable cabinet fridge shelf garbagecan
"""


def _read_kind(traits: str, *places: str) -> Kind:
    return Kind(places, ("pickupable", *(_TRAITS[letter] for letter in traits.strip("-"))))


LAMP = "desklamp"
KINDS = {name: _read_kind(*rest) for name, *rest in map(str.split, _OBJECTS.strip().splitlines())}
KINDS[LAMP] = Kind(("desk", "sidetable", "dresser", "shelf"), ("toggleable",))

OPENABLE = frozenset({"cabinet", "drawer", "fridge", "microwave", "safe"})
# Almost anything may be left on these, or in them.
CATCH_ALLS = ("countertop", "diningtable", "desk", "sidetable", "dresser", "coffeetable", "shelf", "cabinet", "drawer")


class RoomKind(NamedTuple):
    always: tuple[str, ...]
    more: tuple[str, ...]  # drawn at random, so a repeat makes one likelier
    things: tuple[str, ...]


def _room(always: str, more: str, things: str) -> RoomKind:
    return RoomKind(*(tuple(words.split()) for words in (always, more, things)))


ROOMS = {
    "kitchen": _room(
        "countertop sinkbasin fridge microwave cabinet",
        "cabinet cabinet cabinet drawer drawer drawer countertop stoveburner stoveburner shelf diningtable "
        "coffeemachine garbagecan",
        "apple bowl bread butterknife cup dishsponge egg fork glassbottle kettle knife ladle lettuce mug pan "
        "papertowelroll peppershaker plate pot potato saltshaker soapbottle spatula spoon tomato winebottle",
    ),
    "bathroom": _room(
        "countertop sinkbasin toilet garbagecan",
        "cabinet cabinet cabinet drawer drawer shelf shelf towelholder handtowelholder toiletpaperhanger "
        "bathtubbasin cart",
        "candle cloth dishsponge handtowel soapbar soapbottle spraybottle tissuebox toiletpaper towel",
    ),
    "bedroom": _room(
        "bed desk sidetable drawer",
        "drawer drawer drawer shelf shelf shelf sidetable dresser armchair garbagecan safe cabinet",
        "alarmclock book bowl box cd cellphone creditcard keychain laptop mug pen pencil pillow statue "
        "teddybear tissuebox vase watch",
    ),
    "living room": _room(
        "sofa coffeetable sidetable shelf",
        "drawer drawer shelf shelf cabinet cabinet sidetable armchair dresser diningtable tvstand garbagecan",
        "book box cellphone creditcard keychain laptop newspaper pen pillow remotecontrol statue tissuebox vase watch",
    ),
}
