"""Turning the exports of tracing tools into captures."""
