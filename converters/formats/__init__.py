"""Label formats, one to a module. `converters.registry` lists them."""
