name: cso
