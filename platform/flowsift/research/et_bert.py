"""ET-BERT (Lin et al., WWW 2022) on `transformers`, fine-tuned from the user's checkpoint."""

import copy
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from flowsift.config import Config
from flowsift.data.sessions.views import Sessions
from flowsift.data.splits import Split
from flowsift.errors import InputError

_LENGTH, _BATCH, _RATE, _EPOCHS = 128, 32, 2e-5, 10  # the authors' recipe
# The published checkpoint has UER's names for its weights.
_FROM_UER = {
    r"^embedding\.word_embedding": "embeddings.word_embeddings",
    r"^embedding\.position_embedding": "embeddings.position_embeddings",
    r"^embedding\.segment_embedding": "embeddings.token_type_embeddings",
    r"^embedding\.layer_norm": "embeddings.LayerNorm",
    r"^encoder\.transformer": "encoder.layer",
    r"self_attn\.linear_layers\.0": "attention.self.query",
    r"self_attn\.linear_layers\.1": "attention.self.key",
    r"self_attn\.linear_layers\.2": "attention.self.value",
    r"self_attn\.final_linear": "attention.output.dense",
    r"layer_norm_1": "attention.output.LayerNorm",
    r"feed_forward\.linear_1": "intermediate.dense",
    r"feed_forward\.linear_2": "output.dense",
    r"layer_norm_2": "output.LayerNorm",
    r"gamma$": "weight",
    r"beta$": "bias",
    r"^bert\.": "",
}


def find_checkpoint(folder: str) -> tuple[Path, Path]:
    """The weights and the vocabulary."""
    try:
        import transformers  # noqa: F401
    except ImportError:
        raise InputError('et-bert needs the extra: pip install ".[bert]" in the checkout') from None
    weights, vocabularies = (
        [path for pattern in patterns for path in sorted(Path(folder).glob(pattern))]
        for patterns in (("*.safetensors", "*.bin"), ("*vocab.txt",))
    )
    if not weights or not vocabularies:
        raise InputError(
            f"{folder}: an ET-BERT checkpoint is a folder with its weights (.bin or .safetensors)"
            " and its *vocab.txt"
        )
    return weights[0].absolute(), vocabularies[0].absolute()


def bigrams(payload: bytes) -> str:
    """Each byte with its successor, in hex."""
    return " ".join(payload[at : at + 2].hex() for at in range(min(len(payload) - 1, _LENGTH)))


class EtBert:
    def __init__(self, checkpoint: tuple[Path, Path], split: Split, config: Config) -> None:
        from tokenizers import BertWordPieceTokenizer

        self._config, self._device = config, "cuda" if torch.cuda.is_available() else "cpu"
        self._tokenizer = BertWordPieceTokenizer(str(checkpoint[1]))
        self._tokenizer.enable_truncation(_LENGTH)
        self._tokenizer.enable_padding(length=_LENGTH)
        torch.manual_seed(config.seed)
        self._network = _pretrained(checkpoint[0], len(split.train.classes)).to(self._device)
        labels = torch.tensor(split.train.labels, device=self._device)
        held = torch.tensor(split.is_validation, device=self._device)
        self._fine_tune(self._tokens(split.train.table), labels, held)

    def predict(self, table: pa.Table) -> np.ndarray:
        return self._scores(self._tokens(table)).softmax(1).cpu().numpy()

    def _tokens(self, table: pa.Table) -> torch.Tensor:
        sessions = Sessions.from_table(table, self._config.mask, heads=False)
        texts = [
            bigrams(row[:length].tobytes())
            for row, length in zip(sessions.payload, sessions.length, strict=True)
        ]
        return torch.tensor(
            [each.ids for each in self._tokenizer.encode_batch(texts)], device=self._device
        )

    @torch.no_grad()
    def _scores(self, tokens: torch.Tensor) -> torch.Tensor:
        network, batches = self._network.eval(), tokens.split(_BATCH)
        return torch.cat([network(rows, attention_mask=rows != 0).logits for rows in batches])

    def _fine_tune(self, tokens: torch.Tensor, labels: torch.Tensor, held: torch.Tensor) -> None:
        optimizer = torch.optim.AdamW(self._network.parameters(), _RATE)
        training = (~held).nonzero()[:, 0]
        best_accuracy, best = -np.inf, {}
        for _ in range(min(_EPOCHS, self._config.ensemble.epochs)):
            for rows in training[torch.randperm(len(training))].split(_BATCH):
                optimizer.zero_grad()
                self._network.train()(
                    tokens[rows], attention_mask=tokens[rows] != 0, labels=labels[rows]
                ).loss.backward()
                optimizer.step()
            accuracy = (self._scores(tokens[held]).argmax(1) == labels[held]).float().mean().item()
            if accuracy > best_accuracy:
                best_accuracy, best = accuracy, copy.deepcopy(self._network.state_dict())
        self._network.load_state_dict(best)


def _pretrained(file: Path, classes: int) -> Any:
    """A BERT of the checkpoint's own size. Every weight but the head's must come from it."""
    import safetensors.torch
    from transformers import BertConfig, BertForSequenceClassification

    try:
        stored = (
            safetensors.torch.load_file(file)
            if file.suffix == ".safetensors"
            else torch.load(file, "cpu", weights_only=True)
        )
        weights = {}
        for name, value in stored.items():
            for pattern, replacement in _FROM_UER.items():
                name = re.sub(pattern, replacement, name)
            weights[name] = value
        words, width = weights["embeddings.word_embeddings.weight"].shape
        shape = BertConfig(
            vocab_size=words,
            hidden_size=width,
            num_hidden_layers=sum(name.endswith("intermediate.dense.weight") for name in weights),
            num_attention_heads=max(width // 64, 1),
            intermediate_size=len(weights["encoder.layer.0.intermediate.dense.weight"]),
            max_position_embeddings=len(weights["embeddings.position_embeddings.weight"]),
            type_vocab_size=len(weights["embeddings.token_type_embeddings.weight"]),
            num_labels=classes,
        )
        if "embedding.segment_embedding.weight" in stored:  # UER numbers the first segment 1
            weights["embeddings.token_type_embeddings.weight"] = stored[
                "embedding.segment_embedding.weight"
            ].roll(-1, 0)
        network = BertForSequenceClassification(shape)
        lacking = network.bert.load_state_dict(weights, strict=False).missing_keys
        missing = [name for name in lacking if not name.startswith("pooler")]
    except Exception as error:
        raise InputError(f"{file}: not a BERT checkpoint: {str(error).splitlines()[0]}") from error
    if missing:
        raise InputError(f"{file}: it lacks {len(missing)} weights, such as {missing[0]}")
    return network
