import arlenvs

BOOKS = {"Dune": 412, "Emma": 474, "Ivanhoe": 528, "Kim": 368, "Middlemarch": 880, "Ulysses": 730}


class Library:
    def __init__(self) -> None:
        self.borrowed: list[str] = []

    def pages(self, title: str) -> int:
        """Say how many pages a book has."""
        return BOOKS[title]

    def borrow(self, title: str) -> str:
        """Take a book home."""
        self.borrowed.append(title)
        return f"You have borrowed {title}."


def took_the_shorter(reply: str, row: dict[str, str], tools: dict[str, Library]) -> bool:
    return tools["Library"].borrowed == [row["answer"]]


rows = [
    {"question": f"Borrow the shorter of {one} and {other}.", "answer": min(one, other, key=BOOKS.__getitem__)}
    for one in BOOKS
    for other in BOOKS
    if one != other
]
arlenvs.register("me/Library-v0", "arlenvs/Tools-v0", tools=[Library], data=rows, check=took_the_shorter)
