"""Accounts in whole cents."""


class Account:
    def __init__(self, overdraft: int = 0) -> None:
        self.overdraft = overdraft
        self.balance = 0
        self.is_frozen = False

    def deposit(self, cents: int) -> None:
        if cents <= 0:
            raise ValueError("a deposit must be positive")
        self.balance += cents

    def can_pay(self, cents: int) -> bool:
        return not self.is_frozen and cents <= self.balance + self.overdraft

    def withdraw(self, cents: int) -> bool:
        if not self.can_pay(cents):
            return False
        self.balance -= cents
        return True


def transfer(payer: Account, payee: Account, cents: int, fee: int) -> bool:
    """The payer also pays the fee. Nothing moves unless all of it can."""
    if payer is payee or not payer.withdraw(cents + fee):
        return False
    payee.deposit(cents)
    return True


def share(cents: int, people: int) -> list[int]:
    """Equal shares. The first people take the odd cents."""
    each = cents // people
    odd = cents % people
    return [each + 1 if index < odd else each for index in range(people)]


def interest(cents: int, percent: int, years: int) -> int:
    """Compound interest, rounded down each year."""
    total = cents
    for _ in range(years):
        total += total * percent // 100
    return total - cents


def tax(income: int, bands: list[tuple[int, int]]) -> int:
    """Each band has a threshold, and the percentage that is due on income above it."""
    due = 0
    for threshold, percent in sorted(bands, reverse=True):
        taxed = max(income - threshold, 0)
        due += taxed * percent // 100
        income -= taxed
    return due


def show(cents: int) -> str:
    sign = "-" if cents < 0 else ""
    whole = abs(cents) // 100
    rest = abs(cents) % 100
    return f"{sign}{whole:,}.{rest:02}"
