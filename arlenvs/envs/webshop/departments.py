"""The words of the built-in catalogue."""

from typing import NamedTuple


class Department(NamedTuple):
    category: str
    name: str
    kinds: list[str]
    in_title: list[str]  # five qualities
    in_description: list[str]  # six
    in_features: list[str]  # four; search does not see them
    options: dict[str, list[str]]
    typical_price: float


def _department(category: str, name: str, price: float, *lists: str, **options: str) -> Department:
    kinds, in_title, in_description, in_features = (text.split(", ") for text in lists)
    choices = {option: text.split(", ") for option, text in options.items()}
    return Department(category, name, kinds, in_title, in_description, in_features, choices, price)


_COLOURS = "black, white, navy, olive, teal, maroon, beige, yellow, purple, orange"

DEPARTMENTS = (
    _department(
        "fashion", "Clothing", 35,
        "jackets, hoodies, trousers, shorts, sweaters, dresses, pyjamas, vests",
        "slim fit, fleece lined, hand stitched, extra roomy, retro style",
        "organic cotton, merino wool, recycled polyester, bamboo viscose, irish linen, brushed flannel",
        "machine washable, wrinkle resistant, hidden pockets, reflective trim",
        color=_COLOURS, size="petite, small, medium, large, tall",
    ),
    _department(
        "garden", "Home & Garden", 120,
        "bookcases, stools, benches, planters, wardrobes, desks, mirrors, lanterns",
        "space saving, wall mounted, heavy duty, farmhouse look, hand painted",
        "solid oak, woven rattan, powder coated, reclaimed pine, tempered glass, cast iron",
        "quick assembly, weather proof, felt pads, rounded corners",
        color=_COLOURS, width="narrow, regular, wide, oversize",
    ),
    _department(
        "electronics", "Electronics", 70,
        "headphones, speakers, keyboards, webcams, routers, projectors, microphones, chargers",
        "travel ready, studio grade, ultra compact, voice controlled, dual band",
        "aluminium casing, braided cable, touch panel, magnetic dock, rubber feet, backlit dial",
        "splash proof, low latency, auto sleep, spare battery",
        color=_COLOURS, plug="american, british, european, australian",
    ),
    _department(
        "beauty", "Beauty", 18,
        "shampoos, conditioners, cleansers, moisturisers, serums, soaps, deodorants, sunscreens",
        "extra gentle, fast absorbing, deep hydrating, salon strength, overnight repair",
        "shea butter, aloe vera, argan oil, sea minerals, oat milk, witch hazel",
        "cruelty free, refillable bottle, dermatologist tested, vegan formula",
        scent="unscented, jasmine, cedar, vanilla, coconut, bergamot, juniper", volume="50 ml, 125 ml, 300 ml, 750 ml",
    ),
    _department(
        "grocery", "Grocery", 12,
        "crackers, granolas, biscuits, noodles, pretzels, sauces, teas, soups",
        "small batch, slow roasted, family recipe, high fibre, lightly salted",
        "whole grain, fair trade, locally grown, stone ground, wild harvested, oven baked",
        "gluten free, resealable pouch, kosher certified, reduced sugar",
        flavor="original, ginger, garlic, sesame, honey, chilli, cinnamon", count="2 pack, 6 pack, 12 pack, 24 pack",
    ),
)  # fmt: skip

_SYLLABLES = "bal cor dun el fen gar hol ix jun kel lum mor nev os pel quin rav sol tev ul vex wyn yor zan"
SYLLABLES = _SYLLABLES.split()
PATTER = (
    "It ships in plain packaging within two working days.",
    "Every order comes with a leaflet on use and care.",
    "Our workshop checks each one before it leaves.",
    "Returns are accepted for thirty days after delivery.",
    "Customers often choose it as a birthday present.",
    "The design has been revised after feedback from buyers.",
    "Write to our support desk if anything is missing.",
    "Pictures may differ a little from what arrives.",
)
