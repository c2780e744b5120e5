"""A local model's tokenizer."""

import msgspec
from tokenizers import Encoding, Tokenizer, Truncation

from backends.models.folder import Folder
from backends.models.model import clipped

_USUAL_LENGTH = 512
# A tokenizer with no limit states 1e30.
_LONGEST = 1 << 20
# Far more than a token takes, so that cutting a huge text first changes only the time taken.
_BYTES_A_TOKEN = 64


class _Settings(msgspec.Struct):
    max_seq_length: int | None = None
    model_max_length: float | None = None
    max_position_embeddings: int | None = None
    do_lower_case: bool = False


class Tokens:
    def __init__(self, folder: Folder) -> None:
        sentences = folder.settings("sentence_bert_config.json", _Settings)
        limits = (
            folder.max_tokens,
            sentences.max_seq_length,
            folder.settings("tokenizer_config.json", _Settings).model_max_length,
            folder.settings("config.json", _Settings).max_position_embeddings,
        )
        length = int(min((each for each in limits if each and 0 < each < _LONGEST), default=_USUAL_LENGTH))
        self._most_bytes = length * _BYTES_A_TOKEN
        self._lower = sentences.do_lower_case
        with folder.reading("tokenizer.json") as path:
            tokenizer = Tokenizer.from_file(path)
            tokenizer.padding = None
            tokenizer.truncation = Truncation(length)
            self._tokenizer = tokenizer.compile()

    def of(self, text: str) -> Encoding:
        return self._tokenizer.encode(self._prepared(text))

    def of_pair(self, first: str, second: str) -> Encoding:
        return self._tokenizer.encode((self._prepared(first), self._prepared(second)))

    def english_only(self) -> bool:
        """An English vocabulary spells other languages' commonest words out in pieces."""

        def whole(words: str) -> bool:
            pieces = self._tokenizer.encode(words, add_special_tokens=False)
            spelled = self._tokenizer.decode(pieces)
            return len(pieces) <= 1.5 * len(words.split()) and len(spelled) >= len(words)

        return whole("which because people government between") and not any(
            map(
                whole,
                (
                    "nicht werden zwischen auch wurde",
                    "porque cuando tiene puede aunque",
                    "это как было для его",  # noqa: RUF001
                ),
            )
        )

    def _prepared(self, text: str) -> str:
        text = clipped(text, self._most_bytes)
        return text.lower() if self._lower else text
