"""Unbatched reference implementations of token classification and extractive QA."""

import torch

MAX_ANSWER_TOKENS = 30


@torch.no_grad()
def predict_reference_tags(model, tokenizer, words):
    """Return the tag that is predicted for the first token of each word."""
    inputs = tokenizer(list(words), is_split_into_words=True, return_tensors="pt")
    label_ids, word_ids = model(**inputs).logits[0].argmax(1).tolist(), inputs.word_ids()
    return [model.config.id2label[label_ids[word_ids.index(index)]] for index in range(len(words))]


@torch.no_grad()
def predict_reference_answer(model, tokenizer, question, passage, max_length=384, abstain=False):
    """Return the highest-scoring span of `passage` over windows of `max_length` tokens.

    With `abstain`, return "" if the null score of every window exceeds the score of that span.
    """
    windows = tokenizer(
        question.strip(), passage, truncation="only_second", max_length=max_length,
        stride=max_length // 3, return_overflowing_tokens=True, return_offsets_mapping=True,
    )  # fmt: skip
    input_names = {"input_ids", "token_type_ids"} & windows.keys()
    candidates, null_scores = [], []
    for window_index, offsets in enumerate(windows["offset_mapping"]):
        inputs = {name: torch.tensor([windows[name][window_index]]) for name in input_names}
        output = model(**inputs)
        start_logits, end_logits = output.start_logits[0].tolist(), output.end_logits[0].tolist()
        passage_positions = [
            position
            for position, sequence_id in enumerate(windows.sequence_ids(window_index))
            if sequence_id == 1
        ]
        null_scores.append(start_logits[0] + end_logits[0])
        candidates += [
            (start_logits[start] + end_logits[end], offsets[start][0], offsets[end][1])
            for index, start in enumerate(passage_positions)
            for end in passage_positions[index : index + MAX_ANSWER_TOKENS]
        ]
    score, start, end = max(candidates)
    return "" if abstain and min(null_scores) > score else passage[start:end].strip()
