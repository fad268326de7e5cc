"""Asking the explorer's Python half a query. The answer goes through JSON, as it does to the browser."""

import json

from xlab.views.session import Session


def ask(history, query, **arguments):
    return json.loads(json.dumps(Session(history._subject()).answer(query, arguments)))
