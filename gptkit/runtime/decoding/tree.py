"""Tokens that may follow a text, with rivals side by side, as one feed takes them."""


class Tree:
    """A node is an index into `tokens`. A parent comes before its children, and -1 is the text."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self._nodes: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, parent: int, tokens: list[int] | tuple[int, ...]) -> int:
        """Have `tokens` follow `parent`, one after another. Returns the last one's node."""
        for token in tokens:
            if (parent, token) not in self._nodes:
                self._nodes[parent, token] = len(self.tokens)
                self.tokens.append(token)
                self.parents.append(parent)
            parent = self._nodes[parent, token]
        return parent

    def child(self, parent: int, token: int) -> int | None:
        return self._nodes.get((parent, token))

    def path(self, node: int) -> list[int]:
        """The tokens that lead to `node`, and its own."""
        tokens = []
        while node >= 0:
            tokens.append(self.tokens[node])
            node = self.parents[node]
        return tokens[::-1]
