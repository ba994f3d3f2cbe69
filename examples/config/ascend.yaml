# A table for a 910B4-1 under driver 24.1.rc3, which has the template names of the 910B4 and gives
# twice the memory for each. Other models keep their built-in tables.
vnpus:
  - chipName: 910B4-1
    commonWord: Ascend910B4-1
    memoryAllocatable: 65536
    memoryCapacity: 65536
    aiCore: 20
    aiCPU: 7
    templates:
      - { name: vir05_1c_8g, memory: 16384, aiCore: 5, aiCPU: 1 }
      - { name: vir10_3c_16g, memory: 32768, aiCore: 10, aiCPU: 3 }
