"""Speaks to a widget as its page does, with no browser."""

import itertools
import json


class Refusal(Exception):
    pass


class Page:
    def __init__(self, widget):
        self.widget, self.replies, self._ids = widget, [], itertools.count()
        widget._send = self._receive

    def _receive(self, message, buffers=None):
        if message["method"] == "custom":
            # What the kernel would put on the wire: NaN and tensors do not pass.
            content = json.loads(json.dumps(message["content"], allow_nan=False))
            self.replies.append({**content, "result": buffers[0]} if buffers else content)

    def send(self, id, ask, /, **parameters):
        content = {"id": id, "ask": ask, "with": json.loads(json.dumps(parameters))}
        self.deliver({"method": "custom", "content": content})
        return self.replies[-1]

    def deliver(self, data):
        self.widget._handle_msg({"content": {"data": data}, "buffers": []})

    def ask(self, ask, /, **parameters):
        reply = self.send(str(next(self._ids)), ask, **parameters)
        if "error" in reply:
            raise Refusal(reply["error"].get("traceback") or reply["error"]["message"])
        return reply["result"]

    def change(self, ask, /, **parameters):
        """Change the list of passes, and run every stage that is then pending."""
        result = self.ask(ask, **parameters)
        while self.state["pending"]:
            self.ask("step")
        self.ask("settle")
        return result

    @property
    def state(self):
        return json.loads(json.dumps(self.widget._state, allow_nan=False))

    @property
    def labels(self):
        """The passes whose stages exist."""
        return [stage["label"] for stage in self.state["stages"][2:] if stage["made"]]

    @property
    def ops(self):
        return [node.op for node in self.widget.trace.graph.nodes if node.kind == "op"]
