"""Take the pictures in docs/images from a real JupyterLab: `make screenshots`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Locator

from tests.browser.lab import Notebook, chromium, jupyter_lab, open_tab, settled, watched_page
from tests.frontend.dumps.samples import archive

IMAGES = Path(__file__).parent / "images"
#: A picture's name, and the explorer as it is to be shown.
Scene = tuple[str, Locator]

PROGRAMS = """
import jax, jax.numpy as jnp, xlab
from benchmarks.programs import PROGRAMS

def array(*sizes):
    return jax.ShapeDtypeStruct(sizes, "float32")

def layer(x, w):
    return jnp.tanh(x @ w)

def softmax(x):
    weights = jnp.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)

def attention(q, k, v):
    scores = softmax(q @ k.T * q.shape[1] ** -0.5)
    return jnp.tanh(scores @ v)

gpt = PROGRAMS["gpt_grad"]
"""

CHAIN = """
def windowed(q, k, v):
    scores = jnp.einsum("hid,hjd->hij", q, k, preferred_element_type="float32") / 8
    behind = jnp.arange(4096)[:, None] - jnp.arange(4096)
    weights = jax.nn.softmax(jnp.where((behind >= 0) & (behind < 1024), scores, -jnp.inf))
    return jnp.einsum("hij,hjd->hid", weights.astype(v.dtype), v)

xlab.explore(windowed, *[jax.ShapeDtypeStruct((32, 4096, 64), "bfloat16")] * 3)
"""

MODEL = """
import optax
from flax import nnx

class Block(nnx.Module):
    def __init__(self, width, rngs):
        self.norm1, self.norm2 = (nnx.LayerNorm(width, rngs=rngs) for _ in range(2))
        self.attention = nnx.MultiHeadAttention(8, width, decode=False, rngs=rngs)
        self.up = nnx.Linear(width, 4 * width, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, x):
        x = x + self.attention(self.norm1(x))
        hidden = self.up(self.norm2(x))
        hidden = nnx.gelu(hidden)
        return x + self.down(hidden)

class Transformer(nnx.Module):
    def __init__(self, vocabulary, width, rngs):
        self.embed = nnx.Embed(vocabulary, width, rngs=rngs)
        self.blocks = nnx.List([Block(width, rngs) for _ in range(12)])
        self.head = nnx.Linear(width, vocabulary, rngs=rngs)

    def __call__(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = nnx.remat(block)(x)
        return self.head(x)

def train_step(model, optimizer, tokens, targets):
    def loss(model):
        logits = model(tokens)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        return losses.mean()

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value

model = Transformer(32768, 512, nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
tokens = jnp.zeros((16, 512), "int32")
c = xlab.explore(train_step, model, optimizer, tokens, tokens)
"""

MISTAKEN = """
def loss(params, x, labels):
    x = x * params["scale"]
    logits = x @ params["table"].T
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], -1).mean()

def step(params, x, labels):
    gradients = jax.grad(loss)(params, x, labels)
    return jax.tree.map(lambda p, g: p - 0.01 * g, params, gradients)

table, x = (jax.ShapeDtypeStruct((rows, 768), "bfloat16") for rows in (50257, 512))
xlab.explore(step, {"scale": array(768), "table": table}, x, jnp.zeros(512, "int32"))
"""


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        chromium() as browser,
        jupyter_lab(Path(folder)) as lab,
        watched_page(browser, device_scale_factor=1.5) as (page, problems),
    ):
        notebook = lab.open(page)
        notebook.run(PROGRAMS)
        for name, explorer in scenes(notebook):
            page.mouse.move(0, 0)
            page.wait_for_function("!document.querySelector('.xlab-side .xlab-figure:empty')")
            page.wait_for_timeout(500)  # for buttons to fade
            settled(explorer).screenshot(path=IMAGES / f"{name}.png")
        assert not problems, problems


def scenes(notebook: Notebook) -> Iterator[Scene]:
    explorer = notebook.explorer("xlab.explore(softmax, array(16384, 4096))")
    explorer.get_by_role("button", name="priority-fusion").click()
    settled(explorer).locator(".xlab-node", has_text="exponential").last.click()
    explorer.locator(".xlab-canvas").blur()
    yield "explorer", explorer

    open_tab(explorer, "Kernels")
    yield "kernel", explorer

    explorer = notebook.explorer(
        "c = xlab.explore(softmax, array(16384, 4096))\n"
        'xlab.compare(c, c.what_if(split=[("exponential", "divide")]))'
    )
    yield "what-if", explorer

    explorer = notebook.explorer("xlab.explore(attention, *[array(8192, 2048)] * 3)")
    open_tab(explorer, "Fusion").locator(".xlab-side .xlab-item").first.click()
    yield "why", explorer

    explorer = notebook.explorer(f"xlab.load_history({str(archive('layernorm_grad'))!r})")
    open_tab(explorer, "Fusion").locator(".xlab-side .xlab-item").first.click()
    yield "xla-dump", explorer

    explorer = notebook.explorer(
        'c = xlab.explore(layer, *[jax.ShapeDtypeStruct((4096, 4096), "bfloat16")] * 2)\n'
        'c = c.what_if(matmul=["dot"])\nc'
    )
    open_tab(open_tab(explorer, "Kernels"), "Tile passes")
    yield "tile-threads", open_tab(explorer, "Threads")
    yield "tile-memory", open_tab(explorer, "Shared memory")
    yield "tile-timeline", open_tab(explorer, "Timeline")

    yield "derivation", chain_scene(notebook)
    yield "advice", advice_scene(notebook)
    yield "mesh", mesh_scene(notebook)
    yield from model_scenes(notebook)


def chain_scene(notebook: Notebook) -> Locator:
    return open_tab(open_tab(notebook.explorer(CHAIN), "Kernels"), "Derivation")


def advice_scene(notebook: Notebook) -> Locator:
    explorer = open_tab(notebook.explorer(MISTAKEN), "Advice")
    explorer.locator(".xlab-finding").first.wait_for()
    explorer.locator("progress").wait_for(state="detached")
    return explorer


def mesh_scene(notebook: Notebook) -> Locator:
    notebook.run("from benchmarks.programs.sharded import two_axes\nstep, arguments = two_axes(128)")
    explorer = open_tab(notebook.explorer("xlab.explore(step, *arguments)"), "Mesh")
    explorer.locator("tr.xlab-costed", has_text="all-gather").first.click()
    return explorer


def model_scenes(notebook: Notebook) -> Iterator[Scene]:
    notebook.run(MODEL)
    explorer = open_tab(notebook.explorer("c"), "Source")
    explorer.locator(".xlab-row", has_text="self.attention(").get_by_title("What this calls").click()
    explorer.locator(".xlab-row", has_text="nnx.gelu").click()
    yield "source", explorer

    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    notebook.page.locator("#jupyterlab-splash").wait_for(state="detached")
    open_tab(explorer, "Scopes").locator("button.xlab-cell", has_text="attention").click()
    yield "scopes", explorer

    yield "overview", notebook.explorer("xlab.explore(gpt.fn, *(each.spec for each in gpt.args(*gpt.large)))")


if __name__ == "__main__":
    main()
