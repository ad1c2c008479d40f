"""A node for the kinds that only tell the engine what to wait for."""

from collections.abc import Callable

from onbeat.nodes.protocol import Answer, Call, Node, failure


class InstantNode(Node):
    def __init__(self, answer: Callable[[Call], Answer]) -> None:
        self._answer = answer

    def start(self, calls: list[Call]) -> None:
        for call in calls:
            try:
                answer = self._answer(call)
            except Exception as error:
                answer = failure(error)
            call.finish(answer)
