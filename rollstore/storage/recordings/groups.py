"""Numbers that are found to name one recording."""


class Groups:
    """Disjoint sets of numbers. The lowest number of each stands for it."""

    def __init__(self) -> None:
        self._lower: dict[int, int] = {}

    def join(self, one: int, other: int) -> None:
        low, high = sorted((self.of(one), self.of(other)))
        if low != high:
            self._lower[high] = low

    def of(self, number: int) -> int:
        path = []
        while number in self._lower:
            path.append(number)
            number = self._lower[number]
        self._lower.update(dict.fromkeys(path, number))
        return number
