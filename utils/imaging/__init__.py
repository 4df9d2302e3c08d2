"""From files to pixels and back: decoding, letterboxing, tiles, video and drawing."""
