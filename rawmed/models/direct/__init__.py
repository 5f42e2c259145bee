"""The event-step model: one transformer step an event, and heads that draw its time, item and cells in turn."""
