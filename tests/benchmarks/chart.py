"""Draws the ratios of `./run bench` as the README's bar chart."""

from html import escape

TITLES = {
    "char_lstm": "LSTM, equal lengths",
    "tagger_lstm": "bidirectional LSTM, sentences",
    "tagger_gru": "bidirectional GRU, sentences",
    "encoder": "transformer encoder, sentences",
    "gpt": "small GPT, equal lengths",
    "own_cell": "your own loop of tiny ops",
    "stream": "one step of an LSTM cell",
    "delta": "DeltaNet cell, one thread",
    "decoding": "Llama decoding, one thread",
}
# In pixels.
WIDTH, TOP, ROW = 720, 40, 28
BARS_LEFT, LONGEST_BAR = 240, 420


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def svg(ratios: dict[str, float], caption: str) -> str:
    scale = LONGEST_BAR / max(ratios.values())
    bottom = TOP + ROW * len(ratios)
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 24, "Times the speed of PyTorch, which is the dashed line", 'font-weight="bold"'),
    ]
    for row, (name, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * row, ratio * scale
        shapes += [
            text(BARS_LEFT - 8, y + 18, TITLES[name], 'text-anchor="end"'),
            f'<rect x="{BARS_LEFT}" y="{y + 4}" width="{length:.0f}" height="20" fill="#6ba3d6"/>',
            text(BARS_LEFT + length + 6, y + 18, f"{ratio:.1f}×"),
        ]
    shapes += [
        f'<path d="M{BARS_LEFT + scale:.0f} {TOP}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        text(12, bottom + 22, caption, 'font-size="12" fill="#555"'),
    ]
    size = f'width="{WIDTH}" height="{bottom + 36}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    return "\n".join([opening, *shapes, "</svg>\n"])
