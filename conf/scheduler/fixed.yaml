name: fixed
