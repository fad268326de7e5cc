"""Products whose results are never stored: finding them, and the rules that make that cheap.

    families        a product's result with what is computed from it, and the kernels that would replace it
    operands        what those kernels compute for themselves of their masks and other operands
    pricing         those kernels against storing it
    pieces          the pass that parts what the program has joined or cut
    preparation     rewrites that let such a result stay on chip
    readers         those of them that turn a gather, an argmax, a count or a total into plain reductions
    forward_result  the rule that takes a gradient's row sum from the forward result
    finder, rules   the passes that choose the chains, and allow the emitter each of its rules

Fusion then makes each chain in one move: see `fusion/chains.py`.
"""
