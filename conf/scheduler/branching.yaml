name: branching
