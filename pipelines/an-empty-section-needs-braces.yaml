# These let params.yaml leave a section out. DVC cannot read one that is there with nothing in it,
# and its message then names the key and this file. Write `replays: {}`, or delete the line.
arms: {}
replays: {}
confirm: {}
