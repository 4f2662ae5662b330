from scripts.reference.pages import stale_pages

for path, text in stale_pages().items():
    path.write_text(text, encoding="utf-8")
    print(f"Rewrote {path}")
