"""Why a row got its label: Shapley values for flows, and removing each part for sessions."""

from dataclasses import dataclass, replace

import numpy as np

from flowsift.data.views import Sessions
from flowsift.elm.network import identity_scaling
from flowsift.evaluation.fields import fields
from flowsift.experts.glance import FACTS, Glance
from flowsift.model import FlowModel, Model, SessionModel, Verdicts

_SHOWN = 3
_BACKGROUND_ROWS = 16
_FLOWS_AT_ONCE = 32


def explain(
    model: Model, inputs: Sessions | np.ndarray, verdicts: Verdicts
) -> dict[str, list[str]]:
    """Columns of text, one entry for each judged row. Figures are in log-odds of the label."""
    if isinstance(model, FlowModel):
        assert isinstance(inputs, np.ndarray)
        values = shapley_values(model, inputs, verdicts.labels)
        texts = [
            "; ".join(
                f"{model.columns[place]} = {inputs[place, row]:g} ({own[place]:+.2f})"
                for place in np.argsort(-own)[:_SHOWN]
            )
            for row, own in enumerate(values)
        ]
        return {"explanation": texts}
    assert isinstance(model, SessionModel) and isinstance(inputs, Sessions)
    texts = []
    for row, label in enumerate(verdicts.labels):
        parts = occlusions(model, inputs[row : row + 1], label) if label >= 0 else []
        texts.append("; ".join(f"{part.name} ({part.effect:+.2f})" for part in parts[:_SHOWN]))
    return {"explanation": texts, "why_expert": _why_experts(model, inputs, verdicts.expert)}


def log_odds(probabilities: np.ndarray, labels: np.ndarray | int) -> np.ndarray:
    is_own = np.arange(probabilities.shape[-1]) == np.expand_dims(labels, -1)
    own, others = (
        np.where(side, probabilities, 0).sum(axis=-1, dtype=np.float64)
        for side in (is_own, ~is_own)
    )
    return np.log(own + 1e-38) - np.log(others + 1e-38)


def shapley_values(model: FlowModel, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Rows × columns, by sampled orders, against training flows of every class.

    A row's values add up to its log-odds less the mean log-odds of those flows.
    """
    width, elm = len(features), model.elm
    background = np.tile(model.novelty.typical(max(_BACKGROUND_ROWS, len(model.classes))), (2, 1))
    ranks = np.random.default_rng(0).permuted(
        np.tile(np.arange(width), (len(background) // 2, 1)), axis=1
    )
    ranks = np.concatenate([ranks, width - 1 - ranks])  # each order and its reverse
    is_own = (ranks[:, None, :] < np.arange(width + 1)[:, None]).transpose(
        2, 0, 1
    )  # columns × orders × steps
    on_scaled = replace(elm, scaling=identity_scaling(width), logarithm=False)
    scaled, values = elm.scale(features), np.empty((len(labels), width))
    for start in range(0, len(labels), _FLOWS_AT_ONCE):
        rows = slice(start, start + _FLOWS_AT_ONCE)
        mixed = np.where(
            is_own[:, None], scaled[:, rows, None, None], background.T[:, None, :, None]
        )
        probabilities = on_scaled.predict(mixed.reshape(width, -1)).probabilities.reshape(
            *mixed.shape[1:], -1
        )
        gains = np.diff(log_odds(probabilities, labels[rows, None, None]), axis=2)
        values[rows] = np.take_along_axis(gains, ranks[None], axis=2).mean(axis=1)
    return values


@dataclass
class Occlusion:
    name: str
    effect: float  # how much the label's log-odds fall without this part
    without: Sessions


def occlusions(model: SessionModel, session: Sessions, label: int) -> list[Occlusion]:
    """Each part of one session, the most telling first."""
    payload, sizes = session.payload[0, : session.length[0]].tobytes(), session.sizes[0]
    spans, name = fields(payload), session.names[0].tobytes().rstrip(b"\0")
    packets = int(np.count_nonzero(sizes))
    names = [title for _, _, title in spans]
    names += [
        f"packet {place + 1}, {abs(size)} bytes from the {'client' if size > 0 else 'server'}"
        for place, size in enumerate(sizes[:packets])
    ]
    names += [f"server name {name.decode(errors='replace')}"] * bool(name)
    copies = session[np.zeros(len(names) + 1, np.int64)]  # the last stays whole
    starts = np.cumsum(abs(sizes)) - abs(sizes)
    for row, (start, end, _) in enumerate(spans):
        copies.payload[row, start:end] = 0
        for head, at in zip(copies.heads[row], starts, strict=False):
            head[max(start - at, 0) : max(end - at, 0)] = 0
    for place in range(packets):
        for view in (copies.sizes, copies.gaps):
            view[len(spans) + place] = np.append(np.delete(view[-1], place), 0)
    if name:
        copies.names[-2] = 0
        if (at := payload.lower().find(name)) >= 0:
            copies.payload[-2, at : at + len(name)] = 0
    odds = log_odds(model.ensemble.predict(copies).probabilities, label)
    return [
        Occlusion(names[row], odds[-1] - odds[row], copies[row : row + 1])
        for row in np.argsort(odds[:-1], kind="stable")
    ]


def _why_experts(model: SessionModel, sessions: Sessions, chosen: np.ndarray) -> list[str]:
    ensemble = model.ensemble
    scores = np.where(
        ensemble.open_routes(ensemble.view_sets(sessions)),
        ensemble.selector.scores(sessions),
        -np.inf,
    )
    votes = ensemble.selector.votes(sessions) if isinstance(ensemble.selector, Glance) else None
    texts = []
    for row, route in enumerate(chosen):
        others = np.where(np.arange(len(ensemble.routes)) == route, -np.inf, scores[row])
        rival = others.argmax()
        if route < 0 or others[rival] == -np.inf:
            texts.append("" if route < 0 else "the only expert that reads what this session has")
            continue
        text = (
            f"the selector put it {scores[row, route] - others[rival]:.2f} ahead of"
            f" {ensemble.routes[rival].name}"
        )
        if votes is not None:
            text += f", mostly for {FACTS[(votes[:, row, route] - votes[:, row, rival]).argmax()]}"
        texts.append(text)
    return texts
