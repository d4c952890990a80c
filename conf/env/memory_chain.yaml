suite: gymnax
name: MemoryChain-bsuite
