"""A scratch home and working folder, with no provider variable from outside."""

import os

CLEARED = ("RETINUE_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "AZURE_", "OPENROUTER_")
CLEARED += ("OLLAMA_", "CLAUDE", "CODEX_", "XDG_", "HF_TOKEN")
CLEARED += ("AWS_", "DEEPSEEK_", "GROQ_", "MISTRAL_", "XAI_", "CLOUDSDK_")
MODEL_CACHE = os.environ.get("HF_HUB_CACHE") or os.path.expanduser("~/.cache/huggingface/hub")


def use_scratch_home(monkeypatch, user, folder):
    for name in [name for name in os.environ if name.startswith(CLEARED)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("RETINUE_HOME", str(user / "retinue"))
    monkeypatch.setenv("HF_HUB_CACHE", MODEL_CACHE)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.chdir(folder)
