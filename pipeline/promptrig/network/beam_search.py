"""Beam search that drops finished examples. It finds what transformers' finds with early stopping.

One beam is greedy search.
"""

import torch
from torch import Tensor

from promptrig.config.run_specs import Decoding
from promptrig.errors import UserError
from promptrig.network.cached_decoder import CachedDecoder
from promptrig.network.forward import States, Steering
from promptrig.network.stacks import Network

# Dropping examples copies the others' caches, which pays only for several at a time.
DROP_AT_SHARE = 0.2
BLOCK = 256


def beam_search(
    network: Network, source: States, steering: Steering, decoding: Decoding
) -> list[list[int]]:
    """The best tokens for each source, without the forced start tokens."""
    beams, end = decoding.num_beams, network.model.config.eos_token_id
    forced = len(network.start_tokens) - 1
    decoder = CachedDecoder(network, source, steering, decoding.max_new_tokens)
    logits = decoder.first_logits[:, None]
    if logits.isnan().any():
        raise UserError("The model's outputs are not finite. Train it at a lower learning_rate.")
    device, vocabulary = logits.device, logits.shape[2]
    examples = list(range(len(logits)))
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in examples]
    scores = torch.zeros(len(logits), 1, device=device)
    paths = torch.zeros(len(logits), 1, 0, dtype=torch.long, device=device)

    last = max(decoding.max_new_tokens, forced + 1)
    for length in range(forced + 1, last + 1):
        totals = logits.log_softmax(2).add_(scores[:, :, None])
        if forced and length == forced + 1:
            # BART-large has the same logits before and after its forced <s>. Fine-tuning teaches
            # it that <s> comes first, so it would repeat that token and write nothing.
            totals[:, :, network.start_tokens[-1]] = -torch.inf
        if length <= decoding.min_new_tokens:
            totals[:, :, end] = -torch.inf
        # At most one candidate of each beam ends, so twice the beams leave enough to go on.
        scores, candidates = top(totals.flatten(1), 2 * beams)
        parents, tokens = candidates // vocabulary, candidates % vocabulary
        rows = torch.arange(len(examples), device=device)[:, None]
        paths = torch.cat([paths[rows, parents], tokens[:, :, None]], 2)
        ended = (tokens == end) | (length == last)

        where = ended[:, :beams].nonzero(as_tuple=True)
        still_open = [len(finished[example]) < beams for example in examples]
        ends = zip(where[0].tolist(), scores[where].tolist(), paths[where].tolist(), strict=True)
        for row, score, path in ends:
            if still_open[row]:
                finished[examples[row]].append((score / length**decoding.length_penalty, path))
        open_rows = [row for row, example in enumerate(examples) if len(finished[example]) < beams]
        if not open_rows:
            break

        scores, best = scores.masked_fill(ended, -torch.inf).topk(beams)
        parents, paths = parents[rows, best], paths[rows, best]
        if len(open_rows) <= (1 - DROP_AT_SHARE) * len(examples):
            kept = torch.tensor(open_rows, device=device)
            decoder.keep(kept)
            scores, parents, paths = scores[kept], parents[kept], paths[kept]
            examples = [examples[row] for row in open_rows]
        logits = decoder.step(paths[:, :, -1], parents)
    return [max(outputs, key=lambda output: output[0])[1] for outputs in finished]


def top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)`. Maxima are far quicker to find, so it searches only the best blocks."""
    blocks, device = scores.shape[1] // BLOCK, scores.device
    if blocks <= count:
        return scores.topk(count)
    best = scores[:, : blocks * BLOCK].unflatten(1, (blocks, BLOCK)).amax(2).topk(count).indices
    within = (best[:, :, None] * BLOCK + torch.arange(BLOCK, device=device)).flatten(1)
    rest = torch.arange(blocks * BLOCK, scores.shape[1], device=device).expand(len(scores), -1)
    candidates = torch.cat([within, rest], 1)
    values, chosen = scores.gather(1, candidates).topk(count)
    return values, candidates.gather(1, chosen)
