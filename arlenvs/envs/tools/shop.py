"""The built-in tasks: a shop's clerk looks things up, changes orders, and reports one fact."""

import copy
import json
import random
from collections.abc import Generator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, get_args

from arlenvs._support.hashing import stable_hash
from arlenvs.core.calls import Call, call, calls_command
from arlenvs.core.tasks import Tasks
from arlenvs.core.types import Advice, Task
from arlenvs.datasets.columns import TaskTable
from arlenvs.envs.tools.checks import NAMED, Case, Check, Verdict
from arlenvs.envs.tools.questions import Question, QuestionSet
from arlenvs.tools.toolbox import PastCall

Kind = Literal["kettle", "lamp", "rug", "chair", "clock", "mirror"]
Currency = Literal["EUR", "GBP", "JPY"]
Record = dict[str, Any]
# It yields a reason and some calls, is sent their results, and returns a reason and the answer.
Plan = Generator[tuple[str, list[Call]], list[Any], tuple[str, Any]]

_SPLIT_SIZES = {"train": 10_000, "validation": 300, "test": 300}
_PER_DOLLAR = {"EUR": 0.9, "GBP": 0.75, "JPY": 150}
_FIRST_NAMES = ("Ada", "Bo", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "Jun", "Kira", "Leo")
_LAST_NAMES = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan", "Willow", "Yew")
_CITIES = ("Lisbon", "Oslo", "Nairobi", "Lima", "Hanoi", "Perth", "Quebec", "Riga")
_REQUESTS = {
    "refund": "Cancel the open {kind} order of {name}. What is the refund in {currency}?",
    "order": (
        "{name} wants {quantity} of the cheapest {kind} that has so many in stock. Place the order. "
        "What is the total in {currency}?"
    ),
    "move": "{name} has moved to {city}. Send each of their open orders there. How many orders did you redirect?",
}


class Shop:
    """The customers, products and orders of one task."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        self._customers: list[Record] = row["customers"]
        self._products: list[Record] = row["products"]
        self.orders: list[Record] = row["orders"]

    def find_customer(self, name: str) -> Record:
        """Look up a customer by their full name."""
        return _find(self._customers, "name", name.strip().title())

    def list_orders(self, customer_id: str) -> list[Record]:
        """List a customer's orders."""
        _find(self._customers, "customer_id", customer_id)
        return [order for order in self.orders if order["customer_id"] == customer_id]

    def list_products(self, kind: Kind) -> list[Record]:
        """List the products of one kind, with their prices in dollars."""
        return [product for product in self._products if product["kind"] == kind]

    def place_order(self, customer_id: str, product_id: str, quantity: int) -> Record:
        """Order a product, to be sent to the customer's city."""
        customer = _find(self._customers, "customer_id", customer_id)
        product = _find(self._products, "product_id", product_id)
        if not 0 < quantity <= product["stock"]:
            raise ValueError(f"The quantity must be from 1 to {product['stock']}, which is the stock.")
        product["stock"] -= quantity
        self.orders.append(_order(len(self.orders), customer, product, quantity=quantity))
        return self.orders[-1]

    def cancel_order(self, order_id: str) -> Record:
        """Cancel an open order, and refund what it cost."""
        order = self._open_order(order_id)
        order["status"] = "cancelled"
        return {"refund_in_dollars": order["dollars"]}

    def redirect_order(self, order_id: str, city: str) -> Record:
        """Send an open order to another city."""
        order = self._open_order(order_id)
        order["city"] = city.strip().title()
        return order

    def _open_order(self, order_id: str) -> Record:
        order = _find(self.orders, "order_id", order_id)
        if order["status"] != "open":
            raise ValueError(f"That order is {order['status']}, and cannot be changed.")
        return order


def convert(dollars: float, currency: Currency) -> float:
    """Convert US dollars to another currency, at today's rate."""
    return round(dollars * _PER_DOLLAR[currency], 2)


def _find(records: Sequence[Record], key: str, value: str) -> Record:
    for record in records:
        if record[key] == value:
            return record
    raise ValueError(f"Nothing has the {key} {value!r}.")


def _order(number: int, customer: Record, product: Record, *, quantity: int) -> Record:
    return {
        "order_id": f"O{500 + number}",
        "customer_id": customer["customer_id"],
        "product_id": product["product_id"],
        "kind": product["kind"],
        "quantity": quantity,
        "dollars": quantity * product["price"],
        "city": customer["city"],
        "status": "open",
    }


class ShopTasks(QuestionSet):
    """A task is won by the right answer, with every order as the request would leave it."""

    splits = tuple(_SPLIT_SIZES)
    tools = (Shop, convert)

    def table(self, split: str) -> TaskTable:
        names = list(_SPLIT_SIZES) if split == "all" else [split]
        parts = [Tasks.numbered(f"{name}/", _SPLIT_SIZES[name], partial(_describe, name)) for name in names]
        return TaskTable(Tasks.chain(parts), {}, "builtin-1")

    def question(self, task: Task) -> Question:
        row = _new_shop(random.Random(stable_hash("shop", task.id)), task.tags["type"])
        orders, answer = _outcome(row)
        text = _REQUESTS[task.tags["type"]].format(**row["request"])
        return Question(text, (str(answer),), row, Check("shop", partial(_judge, orders), reads_tools=True))


def _describe(split: str, index: int) -> tuple[dict[str, str], None]:
    return {"type": list(_REQUESTS)[index % len(_REQUESTS)]}, None


def _new_shop(rng: random.Random, task_type: str) -> Record:
    """A shop with a request that fits it. Each kind's cheapest product is short of stock in some."""
    names = rng.sample([f"{first} {last}" for first in _FIRST_NAMES for last in _LAST_NAMES], 4)
    numbers = rng.sample(range(100, 1000), len(names))
    customers = [
        {"customer_id": f"C{number}", "name": name, "city": rng.choice(_CITIES)}
        for number, name in zip(numbers, names, strict=True)
    ]
    products: list[Record] = []
    for kind in get_args(Kind):
        stocks = rng.sample([1, rng.randint(1, 9), 9], 3)
        for price, stock in zip(rng.sample(range(8, 200), 3), stocks, strict=True):
            products.append({"product_id": f"P{10 + len(products)}", "kind": kind, "price": price, "stock": stock})
    orders: list[Record] = []
    for customer in customers:
        for place, kind in enumerate(rng.sample(get_args(Kind), rng.randint(2, 4))):
            product = rng.choice([product for product in products if product["kind"] == kind])
            status = rng.choice(("open", "delivered")) if place else "open"
            orders.append(_order(len(orders), customer, product, quantity=rng.randint(1, 3)) | {"status": status})
    customer = rng.choice(customers)
    request = {
        "type": task_type,
        "name": customer["name"],
        "kind": rng.choice(_open_orders(orders, customer))["kind"],
        "quantity": rng.randint(2, 6),
        "currency": rng.choice(get_args(Currency)),
        "city": rng.choice([city for city in _CITIES if city != customer["city"]]),
    }
    return {"customers": customers, "products": products, "orders": orders, "request": request}


def _open_orders(orders: Sequence[Record], customer: Record) -> list[Record]:
    return [order for order in orders if order["customer_id"] == customer["customer_id"] and order["status"] == "open"]


def _cheapest(products: Sequence[Record], request: Record) -> Record:
    fitting = (each for each in products if each["kind"] == request["kind"] and each["stock"] >= request["quantity"])
    return min(fitting, key=lambda product: product["price"])


def _outcome(row: Record) -> tuple[list[Record], float]:
    """The orders as they should end, and the answer."""
    request = row["request"]
    orders = copy.deepcopy(row["orders"])
    customer = _find(row["customers"], "name", request["name"])
    own = _open_orders(orders, customer)
    if request["type"] == "move":
        for order in own:
            order["city"] = request["city"]
        return orders, len(own)
    if request["type"] == "refund":
        order = _find(own, "kind", request["kind"])
        order["status"] = "cancelled"
    else:
        order = _order(len(orders), customer, _cheapest(row["products"], request), quantity=request["quantity"])
        orders.append(order)
    return orders, convert(order["dollars"], request["currency"])


def _judge(orders: list[Record], reply: str, case: Case) -> Verdict:
    score, answer = NAMED["math"].judge(reply, case)
    return Verdict(score * (case.session.instances(case.calls)["Shop"].orders == orders), answer)


def advise(request: Record, past: Sequence[PastCall]) -> Advice | None:
    """The expert's next command, from what the request says and the results so far."""
    seen: dict[str, Any] = {}
    for made in past:
        if not made.failed and made.tool in (*vars(Shop), "convert"):
            seen.setdefault(_key({"name": made.tool, "arguments": json.loads(made.arguments)}), made.result)
    plan = _plan(request)
    try:
        reason, calls = next(plan)
        while not (missing := [each for each in calls if _key(each) not in seen]):
            reason, calls = plan.send([json.loads(seen[_key(each)]) for each in calls])
    except StopIteration as end:
        reason, answer = end.value
        return Advice(str(answer), reason)
    except ValueError:  # an earlier call has spoilt the task, or a result was cut
        return None
    is_refused = any(
        made.failed and made.tool == missing[0]["name"] and json.loads(made.arguments) == missing[0]["arguments"]
        for made in past
    )
    return None if is_refused else Advice(calls_command(missing), reason)


def _key(made: Call) -> str:
    return json.dumps(made, sort_keys=True)


def _plan(request: Record) -> Plan:
    find = call("find_customer", name=request["name"])
    if request["type"] == "order":
        lookups = [find, call("list_products", kind=request["kind"])]
        customer, products = yield "I need the customer's id and the prices.", lookups
        product_id = _cheapest(products, request)["product_id"]
        place = call(
            "place_order", customer_id=customer["customer_id"], product_id=product_id, quantity=request["quantity"]
        )
        (order,) = yield f"{product_id} is the cheapest with enough stock.", [place]
        dollars = order["dollars"]
    else:
        (customer,) = yield "I need the customer's id.", [find]
        (orders,) = yield "Now I can list their orders.", [call("list_orders", customer_id=customer["customer_id"])]
        own = _open_orders(orders, customer)
        if request["type"] == "move":
            moves = [call("redirect_order", order_id=order["order_id"], city=request["city"]) for order in own]
            yield "Only open orders can be redirected.", moves
            return "Each open order is redirected.", len(own)
        order_id = _find(own, "kind", request["kind"])["order_id"]
        (refund,) = yield f"{order_id} is the open {request['kind']} order.", [call("cancel_order", order_id=order_id)]
        dollars = refund["refund_in_dollars"]
    (amount,) = yield "That is in dollars.", [call("convert", dollars=dollars, currency=request["currency"])]
    return f"That is the amount in {request['currency']}.", amount
