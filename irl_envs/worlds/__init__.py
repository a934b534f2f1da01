"""The built-in environments. Each defines its dynamics, scene, keys and task; no other code imports them."""
