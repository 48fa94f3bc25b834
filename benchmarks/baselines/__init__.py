"""What a competent user would write instead of cotea."""
