"""Colors based on the Okabe-Ito colorblind-safe palette. A shape or a label accompanies each use."""

WHITE = "#ffffff"
BACKGROUND = "#f7f6f2"
GRID_LINE = "#d9d7d0"
SECONDARY = "#62676f"  # secondary text and outlines
FOREGROUND = "#1d2330"  # primary text

BLUE = "#0072b2"
SKY_BLUE = "#a5d5f3"
ORANGE = "#f0b23c"
YELLOW = "#f0e442"
VERMILION = "#c44e00"
PINK = "#dba3c4"
SAND = "#e6d3b3"
BROWN = "#a8895a"
MINT = "#8fd6b4"
SALMON = "#f59a6b"
LIGHT_GRAY = "#d5dbd8"
DARK_GRAY = "#454a54"
LIGHT_GREEN = "#cfe5d6"

# The stops of a diverging colormap, from the most negative reward through zero to the most positive.
REWARD_COLOR_STOPS = ("#7262ac", "#b9b2d8", BACKGROUND, "#fdc470", "#e07b10")
