"""A recipe site: a front page, listings, a search with facets, and a long tail of articles."""

from collections.abc import Iterable
from itertools import accumulate, product
from random import Random
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

Item = TypeVar("Item")

ORIGIN = "https://www.example.com"

_STYLES = ("easy", "roasted", "spiced", "smoky", "lemony", "creamy", "charred", "herby", "sticky", "winter")
_FOODS = (
    *("chicken", "lentil", "tomato", "salmon", "mushroom", "squash", "chickpea", "leek", "aubergine", "lamb"),
    *("tofu", "prawn", "fennel", "potato", "spinach", "bean", "beetroot", "pork", "cabbage", "pepper"),
)
_DISHES = ("soup", "salad", "curry", "pie", "stew", "pasta", "risotto", "tacos", "gratin", "noodles")
_FACETS = {
    "with": _FOODS,
    "dish": _DISHES,
    "diet": ("vegetarian", "vegan", "gluten-free", "dairy-free", "low-salt"),
    "minutes": ("15", "30", "45", "60", "120"),
    "sort": ("rating", "newest", "quickest"),
    "page": tuple(str(page) for page in range(2, 30)),
}


class Zipf(Generic[Item]):
    """Items from the commonest down, drawn by Zipf's law."""

    def __init__(self, items: Iterable[Item], steepness: float = 1.0) -> None:
        self.items = list(items)
        self._weights = list(accumulate(rank**-steepness for rank in range(1, len(self.items) + 1)))

    def draw(self, rng: Random) -> Item:
        return rng.choices(self.items, cum_weights=self._weights)[0]


class Asset(NamedTuple):
    url: str
    size: int


class Page(NamedTuple):
    url: str
    size: int
    images: tuple[Asset, ...] = ()
    status: int = 200


class Site:
    """The same site for every seed."""

    common_assets = (
        Asset("/static/css/site.4be1c7.css", 18_204),
        Asset("/static/js/site.91d0aa.js", 61_877),
        Asset("/static/fonts/text.woff2", 23_580),
        Asset("/static/logo.svg", 2_931),
        Asset("/favicon.ico", 1_150),
    )

    def __init__(self) -> None:
        rng = Random("site")
        names = ["-".join(words) for words in product(_STYLES, _FOODS, _DISHES)]
        rng.shuffle(names)
        self._thumbnails = {
            name: Asset(f"/media/{name}/thumb.webp", rng.randint(6_000, 14_000)) for name in names
        }
        self.articles = Zipf(_article(rng, name) for name in names)
        self.front = Page("/", 14_630, self._thumbnails_of("", 5))
        self.listings = Zipf(
            Page(f"/dishes/{dish}/", rng.randint(10_000, 13_000), self._thumbnails_of(dish, 4))
            for dish in _DISHES
        )
        self._foods = Zipf(_FOODS)

    def search(self, rng: Random) -> Page:
        food = self._foods.draw(rng)
        return Page(f"/search?q={food}", rng.randint(8_000, 12_000), self._thumbnails_of(food, 3))

    def filtered(self, rng: Random, facets: int) -> Page:
        """The list of recipes, narrowed by so many facets. There are millions of these pages."""
        query = {name: rng.choice(_FACETS[name]) for name in rng.sample(list(_FACETS), facets)}
        images = self._thumbnails_of(query.get("with", ""), 3)
        return Page(f"/recipes/?{urlencode(query)}", rng.randint(7_000, 12_000), images)

    def moved(self, rng: Random) -> Page:
        """An article's address on the old site, to which others still link."""
        return Page(f"/blog{self.articles.draw(rng).url.rstrip('/')}.html", 3_412, status=404)

    def _thumbnails_of(self, word: str, count: int) -> tuple[Asset, ...]:
        matches = (thumbnail for name, thumbnail in self._thumbnails.items() if word in name)
        return tuple(next(matches) for _ in range(count))


def _article(rng: Random, name: str) -> Page:
    photos = tuple(
        Asset(f"/media/{name}/{number + 1}.webp", rng.randint(40_000, 160_000))
        for number in range(rng.randint(1, 4))
    )
    return Page(f"/recipes/{name}/", rng.randint(9_000, 24_000), photos)
