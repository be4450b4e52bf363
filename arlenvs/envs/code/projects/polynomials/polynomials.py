"""Polynomials as lists of whole coefficients, with the constant first."""

Polynomial = list[int]


def trim(terms: Polynomial) -> Polynomial:
    """Without the zeros at the high end."""
    terms = list(terms)
    while terms and terms[-1] == 0:
        terms.pop()
    return terms


def degree(terms: Polynomial) -> int:
    return len(trim(terms)) - 1


def coefficient(terms: Polynomial, power: int) -> int:
    return terms[power] if power < len(terms) else 0


def subtract(first: Polynomial, second: Polynomial) -> Polynomial:
    powers = range(max(len(first), len(second)))
    return trim([coefficient(first, power) - coefficient(second, power) for power in powers])


def multiply(first: Polynomial, second: Polynomial) -> Polynomial:
    product = [0] * (len(first) + len(second))
    for left, a in enumerate(first):
        for right, b in enumerate(second):
            product[left + right] += a * b
    return trim(product)


def evaluate(terms: Polynomial, x: int) -> int:
    value = 0
    for term in reversed(terms):
        value = value * x + term
    return value


def derivative(terms: Polynomial) -> Polynomial:
    return [power * term for power, term in enumerate(terms) if power > 0]


def power_of(terms: Polynomial, exponent: int) -> Polynomial:
    if exponent < 0:
        raise ValueError("the exponent must not be negative")
    result = [1]
    for _ in range(exponent):
        result = multiply(result, terms)
    return result


def whole_roots(terms: Polynomial, bound: int) -> list[int]:
    """Those from -bound to bound."""
    return [x for x in range(-bound, bound + 1) if evaluate(terms, x) == 0]
