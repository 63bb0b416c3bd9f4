"""The source and target language of a sequence-to-sequence task."""

from dataclasses import dataclass

from hfkit.data.language import get_language_name, normalize_language_code


@dataclass(frozen=True)
class LanguagePair:
    """A language is an ISO code, a model's own code such as `zho_Hant`, or None if not known."""

    source: str | None = None
    target: str | None = None
    summarize: bool = False

    @staticmethod
    def from_options(
        source: str | None, target: str | None, summarize: bool = False
    ) -> "LanguagePair":
        """Validate and normalize the user's languages, keeping model codes such as `zho_Hant`."""

        def normalize(language: str | None) -> str | None:
            code = None if language is None else normalize_language_code(language)
            return language if language and "_" in language else code

        return LanguagePair(normalize(source), normalize(target), summarize)

    @property
    def codes(self) -> tuple[str | None, str | None]:
        """The ISO codes of the source and the target language."""
        source, target = (
            normalize_language_code(language) if language else language
            for language in (self.source, self.target)
        )
        return source, target

    def conflicts_with(self, other: "LanguagePair") -> bool:
        """Return whether the source or target language is known in both pairs and differs."""
        return any(
            code and other_code and code != other_code
            for code, other_code in zip(self.codes, other.codes, strict=True)
        )

    def __str__(self) -> str:
        source, target = (
            get_language_name(code) if code else "any language" for code in self.codes
        )
        if self.summarize:
            return f"text to a summary in {target}" if self.target else "text to a summary"
        return f"{source} to {target}"
