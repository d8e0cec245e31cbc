# conda env create -f environment.yml
name: caffelab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14  # the newest for which h5py has wheels
  - pip
  - pip:
      - -e .[test]
