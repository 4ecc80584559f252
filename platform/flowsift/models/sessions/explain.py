"""Why a session got its label and its expert. Figures are in log-odds of the label."""

from dataclasses import dataclass

import numpy as np

from flowsift.compute.probabilities import log_odds
from flowsift.data.sessions.views import Sessions
from flowsift.experts.linear_selector import FEATURE_NAMES, LinearSelector
from flowsift.models.prediction import Prediction
from flowsift.models.sessions.ensemble import Ensemble
from flowsift.models.sessions.fields import fields

_SHOWN = 3


def explain_labels(
    ensemble: Ensemble, sessions: Sessions, prediction: Prediction, classes: list[str]
) -> list[str]:
    texts, alone = [], prediction.probabilities.argmax(axis=1)
    for row, label in enumerate(prediction.labels):
        parts = occlusions(ensemble, sessions[row : row + 1], label) if label >= 0 else []
        reasons = [f"{part.name} ({part.effect:+.2f})" for part in parts[:_SHOWN]]
        if 0 <= label != alone[row]:
            reasons.insert(
                0, f"its neighbours decided, and alone it looks like {classes[alone[row]]}"
            )
        texts.append("; ".join(reasons))
    return texts


@dataclass
class Occlusion:
    name: str
    effect: float  # how much the label's log-odds fall without this part
    without: Sessions


def occlusions(ensemble: Ensemble, session: Sessions, label: int) -> list[Occlusion]:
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
    odds = log_odds(ensemble.probabilities(copies), label)
    return [
        Occlusion(names[row], odds[-1] - odds[row], copies[row : row + 1])
        for row in np.argsort(odds[:-1], kind="stable")
    ]


def explain_choices(ensemble: Ensemble, sessions: Sessions, chosen: np.ndarray) -> list[str]:
    scores_of = ensemble.member_scores(sessions)
    scores, doubt = (
        ensemble.preferences(sessions, scores_of),
        ensemble.doubt(ensemble.view_sets(sessions), scores_of),
    )
    votes = (
        ensemble.selector.votes(sessions, doubt)
        if isinstance(ensemble.selector, LinearSelector)
        else None
    )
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
            strongest = (votes[:, row, route] - votes[:, row, rival]).argmax()
            text += f", mostly for {FEATURE_NAMES[strongest]}"
        texts.append(text)
    return texts
