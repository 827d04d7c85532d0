"""Each notebook runs, draws, and reaches what its text claims."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

from support import downloaded

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(ROOT.glob("tutorials/*.ipynb"))
DOWNLOADS = {
    "05_export_and_deploy": ["timm/resnet18.a1_in1k"],
    "08_transformers": ["distilbert/distilgpt2", "tokenizer.json"],
}

# Expressions that must hold after a notebook's last cell.
CLAIMS = {
    "01_crash_course": [
        "np.allclose(x.grad, 1 - y * y, atol=1e-6)",
        "sum(losses[-50:]) < 0.5 * sum(losses[:50])",
        "accuracy.get()[1] > 0.8",
    ],
    "02_custom_layers": [
        "net[2].pictures.shape == (10, 1, 28, 28)",
        "accuracy > 0.72",
        "difference < 1e-5",
        "np.array_equal(loaded[0].filters.data(), edges.filters.data())",
    ],
    "03_hybridize": [
        "difference < 1e-6",
        "len(debug.traced_graph(brighten, photo).nodes) == 5",
        "len(debug.optimized_graph(brighten, photo).nodes) == 1",
        "len(debug.retraces(another).rows) == 2",
        "np.array_equal(again, photo) and np.allclose(fresh, 0.4 * photo)",
        "'npx.while_loop' in message",
        "mixed(photo * 0.15)[1] > mixed(photo * 0.5)[1]",
        "len(debug.retraces(mixed).rows) == 1",
    ],
    "04_control_flow": [
        "np.allclose(np.stack(results), originals, atol=1e-6)",
        "len(debug.retraces(on_black).rows) == 1",
        "sizes[10] == sizes[1000]",
        "test_bits < 0.55 * baseline",
        "len(set(lines)) == 5",
        "len(set(words := ' '.join(lines).split()) - set(' '.join(paragraphs).split()))"
        " < 0.25 * len(words)",
    ],
    "05_export_and_deploy": [
        "accuracy > 0.77",
        "np.allclose(imported_scores, scores, atol=1e-3)",
        "np.allclose(onnx_scores, scores, atol=1e-3)",
    ],
    "06_int8": [
        "accuracy(net) > 0.72",
        "abs(accuracy(small) - accuracy(net)) < 0.01",
        "sizes['int8'] < sizes['float32'] / 3",
        "errors['naive'] < 0.02",
        "errors['percentile, with an outlier'] < errors['naive, with an outlier'] / 3",
        "errors['max_error, with an outlier'] < 0.03",
        "error(tuned) <= allowed",
        "{layer.dtype for layer in tuned.report()} == {'uint8', 'float'}",
    ],
    "07_variational_autoencoder": [
        "abs(loc.grad - 2) < 0.05 and abs(scale.grad - 1) < 0.05",
        "history[-1][0] < 0.5 * history[0][0] and history[-1][1] > 1",
        "np.square(decoded - test_images).mean() < 0.5 * test_images.var(axis=0).mean()",
    ],
    "08_transformers": [
        "test_bits < 0.55 * baseline",
        "len(set(words := ' '.join(lines).split()) - set(' '.join(paragraphs).split()))"
        " < 0.4 * len(words)",
        "story.endswith(' has been transformed into a city of the future.')",
        "tokenizer.decode(best[:1].tolist()) == ' has'",
    ],
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_draws_and_keeps_its_claims(path, tmp_path, monkeypatch):
    if path.stem in DOWNLOADS:
        downloaded(*DOWNLOADS[path.stem])
    if "import Tokenizer" in path.read_text(encoding="utf-8"):
        pytest.importorskip("tokenizers", "1.0")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += [nbformat.v4.new_code_cell(f"assert {x}") for x in CLAIMS[path.stem]]
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs_and_its_links_lead_somewhere(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") for cell in cells)
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (path.parent / link).exists()] == []
