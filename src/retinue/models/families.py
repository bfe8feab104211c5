"""What differs between families of models, whoever serves them.

The first row that matches a model's name applies. Rows name the older models of a family, and its
last row takes the rest, so a model that is newer than this table is treated as the newest.
"""

import re
from functools import lru_cache
from typing import Literal

import msgspec
from msgspec.structs import replace

NativeOutput = Literal["never", "without-tools", "always"]


class Family(msgspec.Struct, frozen=True):
    maker: Literal["amazon", "anthropic", "google", "openai", "other"] = "other"
    thinking: Literal["none", "budget", "effort", "either"] = "effort"
    """Whether it is told how much to think in tokens, or with a word."""
    efforts: tuple[str, ...] = ()
    """The words that it takes, from the least, if Retinue fits others to them."""
    binds_thinking: bool = False
    """It rejects its own thinking once anything before that has changed."""
    sampling: bool = True
    """It takes `temperature` and `top_p`, though perhaps not while it thinks."""
    thinks_unasked: bool = False
    """A GPT that thinks unless its effort is `none`."""
    forced_calls: bool = True
    native_output: NativeOutput = "without-tools"
    """A server that enforces a schema with a grammar often cannot call tools under it."""
    signs_calls: bool = False
    """It rejects a call in its history that has no signature."""
    lone_results: bool = False
    """On Bedrock, it rejects a message that holds tool results and anything else."""
    max_output: int | None = None
    """Only where that is below what Retinue would ask for."""
    images: bool = True
    image_side: int = 4096
    pdfs: bool = False
    cache_marks: bool = False
    """A request says where the prefixes that are worth caching end."""
    cache_minimum: int = 1024
    """The fewest tokens that are cached."""
    bills_each_search: bool = True
    """Otherwise a request pays one fee, however many searches it makes."""

    def samples_at(self, effort: str | None) -> bool:
        """Whether OpenAI's formats may carry `temperature` and `top_p` beside this effort."""
        thinks = effort != "none" if effort else self.thinks_unasked
        return self.sampling and not (thinks and self.maker == "openai")


_LEVELS = ("low", "medium", "high")
_EFFORTS = ("none", "minimal", *_LEVELS, "xhigh", "max")

# Claude takes 8,000 pixels, but only 2,000 once a request has over 20 images.
_CLAUDE = Family("anthropic", native_output="always", image_side=2000, pdfs=True, cache_marks=True)
_CLAUDE_4 = replace(_CLAUDE, thinking="budget", native_output="never")
_CLAUDE_3 = replace(_CLAUDE_4, thinking="none", cache_marks=False)
_NEW_CLAUDE = replace(_CLAUDE, sampling=False, binds_thinking=True, forced_calls=False)
_GEMINI_2 = Family("google", thinking="budget", pdfs=True, bills_each_search=False)
_NEW_GEMINI = Family("google", efforts=_LEVELS, native_output="always", signs_calls=True, pdfs=True)
_GPT = Family("openai", native_output="always", pdfs=True)

_CLAUDES = (
    (r"claude-3-(haiku|sonnet|opus)", replace(_CLAUDE_3, max_output=4096, pdfs=False)),
    (r"claude-3-5", replace(_CLAUDE_3, max_output=8192)),
    (r"claude-(opus|haiku)-4-5", replace(_CLAUDE, thinking="budget", cache_minimum=4096)),
    (r"claude-[a-z]+-4-5", replace(_CLAUDE, thinking="budget")),
    (r"claude-opus-4-6", replace(_CLAUDE, thinking="either", cache_minimum=4096)),
    (r"claude-[a-z]+-4-6", replace(_CLAUDE, thinking="either")),
    (r"claude-[a-z]+-4-[789]", replace(_CLAUDE, sampling=False)),
    (r"claude-opus-4", replace(_CLAUDE_4, max_output=32_000)),
    (r"claude-(3-7|4|sonnet-4)", _CLAUDE_4),
    (r"claude-(opus|sonnet)-5(?!-[1-9]\b)", replace(_NEW_CLAUDE, forced_calls=True)),
    (r"claude", _NEW_CLAUDE),
)
_GEMINIS = (
    (r"gemini-(1|2-0)", replace(_GEMINI_2, thinking="none")),
    (r"gemini-2-5-pro", replace(_GEMINI_2, efforts=_EFFORTS[1:])),  # it cannot stop thinking
    (r"gemini-2", _GEMINI_2),
    (r"gemini-3-pro", replace(_NEW_GEMINI, efforts=("low", "high"))),
    (r"gemini-3(-[1-6])?-flash", replace(_NEW_GEMINI, efforts=("minimal", *_LEVELS))),
    (r"gemini", _NEW_GEMINI),
)
_O_MINI = replace(_GPT, images=False, pdfs=False, sampling=False)
_GPTS = (
    (r"gpt-3|gpt-4($|-turbo|-\d{4})", Family("openai", "none", native_output="never")),
    (r"gpt-4|gpt-5-chat", replace(_GPT, thinking="none")),
    (r"\bo[13]-mini", _O_MINI),
    (r"gpt-oss", Family(images=False)),
    (r"gpt-5($|-(mini|nano|pro|codex|\d{4}))|\bo\d\b", replace(_GPT, sampling=False)),
    (r"gpt-5-([1-5]-(pro|chat)|1-codex)", replace(_GPT, sampling=False)),
    (r"gpt-5-[1-4]\b", _GPT),
    (r"gpt-5-5\b", replace(_GPT, thinks_unasked=True)),
    (r"gpt-\d", replace(_GPT, thinks_unasked=True, cache_marks=True)),
)
_NOVA = Family("amazon", efforts=_LEVELS, native_output="never", pdfs=True, cache_marks=True)
_NOVAS = (
    (r"nova-micro", replace(_NOVA, thinking="none", images=False, pdfs=False)),
    (r"amazon-nova-(lite|pro|premier)", replace(_NOVA, thinking="none")),
    (r"amazon-nova", _NOVA),
)
_LONE_RESULTS = Family(lone_results=True)
_BY_WORD = {
    "claude": _CLAUDES,
    "gemini": _GEMINIS,
    "gpt": _GPTS,
    "deepseek": ((r"deepseek-(chat|reasoner|r1|v3)", Family(images=False)),),
    "grok": ((r"grok", Family(native_output="always")),),
    "nova": _NOVAS,
    "llama": ((r"meta-llama\d", _LONE_RESULTS),),
    "mistral": ((r"mistral-[a-z]+tral", _LONE_RESULTS),),
    "palmyra": ((r"writer-palmyra", _LONE_RESULTS),),
    "o": ((r"\bo[13]-mini", _O_MINI), (r"\bo\d\b", replace(_GPT, sampling=False))),
}
"""Only the rows of a word in the name are tried, since compiling them all takes milliseconds."""
_BY_PREFIX = {
    "anthropic": _NEW_CLAUDE,
    "google": _NEW_GEMINI,
    "vertex": _NEW_GEMINI,
    "azure": _GPT,
    "local": Family(images=False),
}

_BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}
_LARGEST_BUDGET = 24_576


@lru_cache(256)
def family_of(name: str) -> Family:
    """`name` is `provider:model`. Where the model's name says nothing, its provider decides."""
    prefix, _, model = name.lower().replace(".", "-").partition(":")
    words = () if prefix == "local" else [word for word in _BY_WORD if word in model]
    rows = (row for word in words for row in _BY_WORD[word])
    matches = (family for pattern, family in rows if re.search(pattern, model))
    return next(matches, _BY_PREFIX.get(prefix, Family()))


def budget_for(effort: str) -> int:
    return _BUDGETS.get(effort, _LARGEST_BUDGET)


def effort_for(budget: int) -> str:
    return next((word for word in ("low", "medium") if budget <= _BUDGETS[word]), "high")


def nearest_effort(word: str, taken: tuple[str, ...]) -> str:
    """The least of `taken` that is as much, or else the most. An unknown word is left as it is."""
    if not taken or word not in _EFFORTS:
        return word
    enough = _EFFORTS[_EFFORTS.index(word) :]
    return next((each for each in taken if each in enough), taken[-1])
