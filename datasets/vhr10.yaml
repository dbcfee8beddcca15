# NWPU VHR-10 (Cheng et al., 2014), with the masks of Su et al. (IGARSS 2019). Research use.
# Layout: the positive images, and the masks as COCO JSON anywhere below; each becomes its smallest box.
source: https://github.com/chaozhong2010/VHR-10_dataset_coco
path: VHR-10 # beside this file, or an absolute path
names: [airplane, ship, storage_tank, baseball_diamond, tennis_court, basketball_court, ground_track_field, harbor,
  bridge, vehicle]
