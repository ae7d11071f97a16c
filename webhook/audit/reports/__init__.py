"""An audit for other programs and for browsers. Each format's `render` yields its text in pieces."""
