"""Invents Northwind-style tables from a seed. `python -m benchmarks.northwind` writes data/CSVs.

Every company, person and address is made up. A table of any size names only ids that the other tables
have at their sample sizes, or above.
"""

import csv
import itertools
import random
import string
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

SEED = 9
NULL = "NULL"

Rows = Iterator[Sequence[object]]

# City, region, country, street.
_PLACES = [
    ("Paris", NULL, "France", "{}, rue des Modèles"),
    ("Orléans", NULL, "France", "{}, allée du Gabarit"),
    ("Besançon", NULL, "France", "{}, quai de l'Ébauche"),
    ("Köln", NULL, "Germany", "Mustergasse {}"),
    ("Lübeck", NULL, "Germany", "Beispielstraße {}"),
    ("Leeds", NULL, "UK", "{} Specimen Row"),
    ("Tacoma", "WA", "USA", "{} Sample Ave."),
    ("Salem", "OR", "USA", "{} Mockup Blvd., Suite 2"),
    ("São Paulo", "SP", "Brazil", "Rua da Amostra, {}"),
    ("Málaga", NULL, "Spain", "Calle del Ejemplo, {}"),
    ("Torino", NULL, "Italy", "Via del Campione {}"),
    ("Malmö", NULL, "Sweden", "Provgränd {}"),
    ("Montréal", "Québec", "Canada", "{}, chemin Fictif"),
    ("Tromsø", NULL, "Norway", "Prøveveien {}"),
    ("Łódź", NULL, "Poland", "ul. Próbna {}"),
    ("Mérida", "Yucatán", "Mexico", "Calle Muestra {}"),
]
_TITLES = [
    *["Owner", "Sales Representative"] * 2,
    *["Sales Manager", "Marketing Manager", "Accounting Manager", "Sales Agent", "Order Administrator"],
]
_BRANDS = [
    head + tail
    for head in ("Brum", "Cald", "Dov", "Elm", "Fjar", "Gren", "Hol", "Jun", "Kest", "Lum", "Mör", "Quil")
    for tail in ("avia", "bek", "émor", "ford", "ique", "mora", "ovik", "wyn")
]
_TRADES = ["Grocers", "Épicerie", "Feinkost", "Trading, Ltd.", "Pantry", "Mercado", "& Co.", "Provisions"]
# Name, description, goods.
_CATEGORIES = [
    ("Beverages", "Teas, coffees and cordials", ("Green Tea", "Café Crème", "Cordial")),
    ("Condiments", "Sauces, oils and spices", ("Mustard", "Chili Oil", "Aïoli")),
    ("Confections", "Sweets and biscuits", ("Nougat", "Pralinés", "Shortbread")),
    ("Dairy Products", "Cheeses and butter", ("Blue Cheese", "Chèvre", "Butter")),
    ("Grains/Cereals", "Pasta, rice and oats", ("Linguine", "Müsli", "Wild Rice")),
    ("Meat/Poultry", "Cured and potted meats", ("Salami", "Pâté", "Smoked Duck")),
    ("Produce", "Dried fruit, beans and nuts", ("Dried Figs", "Lentils", "Walnuts")),
    ("Seafood", "Fish, tinned or smoked", ("Sardines", "Gravlax", "Mussels")),
]
_PACKS = ["6 x 330 ml bottles", "12 x 200 g jars", "24 x 100 g tins", "1 kg bag", "10 boxes, 8 pieces each"]
_REGIONS = ["North", "East", "South", "West"]
_DAYS = [(date(1996, 7, 1) + timedelta(days)).isoformat() for days in range(730)]
_ORDER_DAYS = 670
_FIRST_ORDER = 10_001
_LINES_PER_ORDER = 3
_LETTER_PAIRS = ["".join(pair) for pair in itertools.product(string.ascii_uppercase, repeat=2)]
_LETTER_TRIPLES = [letter + pair for letter in string.ascii_uppercase for pair in _LETTER_PAIRS]


class _Dice:
    """Uses only `random()`, the one method whose sequence Python keeps from version to version."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random

    def below(self, limit: int) -> int:
        return int(self._random() * limit)

    def pick(self, choices: Sequence):
        return choices[int(self._random() * len(choices))]

    def money(self, least: int, most: int) -> str:
        cents = least * 100 + 5 * self.below((most - least) * 20 + 1)
        return f"{cents // 100}.{cents % 100:02}"

    def phone(self) -> str:
        return f"({200 + self.below(700)}) 555-01{self.below(100):02}"

    def address(self) -> tuple[str, ...]:
        city, region, country, street = self.pick(_PLACES)
        return street.format(1 + self.below(200)), city, region, f"{self.below(100_000):05}", country

    def company(self) -> str:
        return f"{self.pick(_BRANDS)} {self.pick(_TRADES)}"

    def id_in(self, table: str) -> int:
        return 1 + self.below(TABLES[table].sample_rows)


def customer_id(number: int) -> str:
    """The id of the `number`th customer, from 1: five letters in no order, distinct for 11 million rows."""
    lap, scattered = divmod(number, 26**5)
    triple, pair = divmod(scattered * 7_368_787 % 26**5, 26**2)
    return f"{_LETTER_TRIPLES[triple]}{_LETTER_PAIRS[pair]}{lap or ''}"


def _business(dice: _Dice, number: int) -> tuple[str, ...]:
    fax = dice.phone() if dice.below(4) else NULL
    return dice.company(), f"Contact {number}", dice.pick(_TITLES), *dice.address(), dice.phone(), fax


def _customers(dice: _Dice, count: int) -> Rows:
    return ((customer_id(number), *_business(dice, number)) for number in range(1, count + 1))


def _suppliers(dice: _Dice, count: int) -> Rows:
    for number in range(1, count + 1):
        yield number, *_business(dice, number), NULL if number % 3 else f"https://supplier{number}.example"


def _products(dice: _Dice, count: int) -> Rows:
    for number in range(1, count + 1):
        category = dice.id_in("categories")
        name = f"{dice.pick(_BRANDS)} {dice.pick(_CATEGORIES[category - 1][2])}"
        price = dice.money(2, 40) if dice.below(5) else dice.money(40, 250)
        stock = dice.below(125), dice.pick((0, 0, 0, 10, 40)), 5 * dice.below(7)
        discontinued = int(dice.below(10) == 0)
        yield number, name, dice.id_in("suppliers"), category, dice.pick(_PACKS), price, *stock, discontinued


def _categories(dice: _Dice, count: int) -> Rows:
    for number, (name, description, _) in zip(range(1, count + 1), itertools.cycle(_CATEGORIES)):
        yield number, name if number <= len(_CATEGORIES) else f"{name} {number}", description


def _orders(dice: _Dice, count: int) -> Rows:
    for number in range(count):
        day = number * _ORDER_DAYS // count
        dates = _DAYS[day], _DAYS[day + 28], _DAYS[day + 1 + dice.below(30)] if dice.below(20) else NULL
        parties = customer_id(dice.id_in("customers")), dice.id_in("employees")
        shipping = dice.id_in("shippers"), dice.money(1, 400), dice.company(), *dice.address()
        yield _FIRST_ORDER + number, *parties, *dates, *shipping


def _order_details(dice: _Dice, count: int) -> Rows:
    # Each line of an order draws from its own share of the products, so that no id repeats.
    share = TABLES["products"].sample_rows // _LINES_PER_ORDER
    for number in range(count):
        order, line = divmod(number, _LINES_PER_ORDER)
        product = 1 + line + _LINES_PER_ORDER * dice.below(share)
        discount = dice.pick(("0", "0", "0", "0.05", "0.1", "0.25"))
        yield _FIRST_ORDER + order, product, dice.money(2, 60), 1 + dice.below(60), discount


def _employees(dice: _Dice, count: int) -> Rows:
    for number in range(1, count + 1):
        title = {1: "Vice President, Sales", 2: "Sales Manager"}.get(number, "Sales Representative")
        born, hired = (date(year, 1, 1) + timedelta(dice.below(2_000)) for year in (1960, 1990))
        manager = min(number - 1, 2) or NULL
        yield number, f"No. {number}", "Employee", title, born, hired, *dice.address(), dice.phone(), manager


def _territory_id(number: int) -> str:
    return f"{number * 1_013:05}"


def _territories(dice: _Dice, count: int) -> Rows:
    for number in range(1, count + 1):
        yield _territory_id(number), f"{dice.pick(_BRANDS)} Valley", dice.id_in("regions")


def _employee_territories(dice: _Dice, count: int) -> Rows:
    return ((dice.id_in("employees"), _territory_id(number)) for number in range(1, count + 1))


def _regions(dice: _Dice, count: int) -> Rows:
    return zip(range(1, count + 1), itertools.cycle(_REGIONS))


def _shippers(dice: _Dice, count: int) -> Rows:
    return ((number, f"{dice.pick(_BRANDS)} Freight", dice.phone()) for number in range(1, count + 1))


class Table(NamedTuple):
    rows: Callable[[_Dice, int], Rows]
    sample_rows: int
    header: str


_ADDRESS = "Address City Region PostalCode Country"
_BUSINESS = f"CompanyName ContactName ContactTitle {_ADDRESS} Phone Fax"

TABLES = {
    "categories": Table(_categories, len(_CATEGORIES), "CategoryID CategoryName Description"),
    "customers": Table(_customers, 90, f"CustomerID {_BUSINESS}"),
    "employee_territories": Table(_employee_territories, 20, "EmployeeID TerritoryID"),
    "employees": Table(
        _employees,
        9,
        f"EmployeeID LastName FirstName Title BirthDate HireDate {_ADDRESS} HomePhone ReportsTo",
    ),
    "order_details": Table(_order_details, 600, "OrderID ProductID UnitPrice Quantity Discount"),
    "orders": Table(
        _orders,
        200,
        "OrderID CustomerID EmployeeID OrderDate RequiredDate ShippedDate ShipVia Freight "
        "ShipName ShipAddress ShipCity ShipRegion ShipPostalCode ShipCountry",
    ),
    "products": Table(
        _products,
        75,
        "ProductID ProductName SupplierID CategoryID QuantityPerUnit UnitPrice "
        "UnitsInStock UnitsOnOrder ReorderLevel Discontinued",
    ),
    "regions": Table(_regions, len(_REGIONS), "RegionID RegionDescription"),
    "shippers": Table(_shippers, 3, "ShipperID CompanyName Phone"),
    "suppliers": Table(_suppliers, 20, f"SupplierID {_BUSINESS} HomePage"),
    "territories": Table(_territories, 20, "TerritoryID TerritoryDescription RegionID"),
}


def write_table(name: str, path: Path, rows: int, seed: int = SEED) -> None:
    """Write `rows` rows of a table as CSV. The same arguments always give the same bytes."""
    table = TABLES[name]
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(table.header.split())
        writer.writerows(table.rows(_Dice(f"{name} {seed}"), rows))


def write_samples(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in TABLES.items():
        write_table(name, folder / f"{name}.csv", table.sample_rows)


if __name__ == "__main__":
    write_samples(Path(__file__).parents[1] / "data" / "CSVs")
