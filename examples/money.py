import arlenvs


def convert(dollars: float, currency: str) -> float:
    """Convert US dollars to EUR or GBP."""
    return round(dollars * {"EUR": 0.9, "GBP": 0.75}[currency], 2)


rows = [{"question": f"What are {10 * n} dollars in euros?", "answer": 9 * n} for n in range(1, 101)]
arlenvs.register("me/Money-v0", "arlenvs/Tools-v0", tools=[convert], data=rows, check="math")
