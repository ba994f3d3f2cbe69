# vNPU templates for an Ascend 910B4-1 with driver 24.1.rc3. That model uses the template names of the
# 910B4, but each template has twice the memory. Other models keep their built-in templates.
# See docs/tasks/ascend.md.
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
