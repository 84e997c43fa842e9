# Written by tools/update_zoo.py. FLOPs are twice the multiply-adds of one 640 x 640 image.
Collections:
- Name: Ablations
  README: docs/models.md
- Name: Aero-YOLO
  README: docs/models.md
  Paper:
    Title: 'Aero-YOLO: An Efficient Vehicle and Pedestrian Detection Algorithm Based
      on Unmanned Aerial Imagery'
- Name: Baselines
  README: docs/models.md
- Name: Comparators
  README: docs/models.md
- Name: IF-YOLO
  README: docs/models.md
  Paper:
    Title: Unmanned Aerial Vehicle Object Detection Based on Information-Preserving
      and Fine-Grained Feature Aggregation
- Name: Others
  README: docs/models.md
Models:
- Name: if_yolo_s_b123_n1_visdrone
  In Collection: Ablations
  Config: configs/ablations/if_yolo_s_b123_n1_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 11170457
    FLOPs: 49964526592
- Name: if_yolo_s_b12_n1_visdrone
  In Collection: Ablations
  Config: configs/ablations/if_yolo_s_b12_n1_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10907801
    FLOPs: 46294510592
- Name: if_yolo_s_b1_n12_visdrone
  In Collection: Ablations
  Config: configs/ablations/if_yolo_s_b1_n12_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10907801
    FLOPs: 42845268992
- Name: if_yolo_s_b1_n1_visdrone
  In Collection: Ablations
  Config: configs/ablations/if_yolo_s_b1_n1_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10842009
    FLOPs: 42624494592
- Name: if_yolo_s_b23_n12_visdrone
  In Collection: Ablations
  Config: configs/ablations/if_yolo_s_b23_n12_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 11219737
    FLOPs: 46515284992
- Name: if_yolo_s_b23_n1_visdrone
  In Collection: Ablations
  Config: configs/ablations/if_yolo_s_b23_n1_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 11153945
    FLOPs: 46294510592
- Name: if_yolo_s_b2_n1_visdrone
  In Collection: Ablations
  Config: configs/ablations/if_yolo_s_b2_n1_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10891289
    FLOPs: 42624494592
- Name: if_yolo_s_b3_n1_visdrone
  In Collection: Ablations
  Config: configs/ablations/if_yolo_s_b3_n1_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 11088153
    FLOPs: 42624494592
- Name: if_yolo_s_b3_n2_visdrone
  In Collection: Ablations
  Config: configs/ablations/if_yolo_s_b3_n2_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 11137433
    FLOPs: 42613435392
- Name: yolov5u_s_ipfa_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov5u_s_ipfa_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 8802974
    FLOPs: 30681702400
- Name: yolov8_l_gsconv_c3_sa_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_l_gsconv_c3_sa_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 32185534
    FLOPs: 125109657600
- Name: yolov8_l_gsconv_c3_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_l_gsconv_c3_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 34697118
    FLOPs: 125345587200
- Name: yolov8_l_gsconv_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_l_gsconv_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 41701278
    FLOPs: 158375731200
- Name: yolov8_m_gsconv_c3_sa_adam_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_m_gsconv_c3_sa_adam_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 18018918
    FLOPs: 60469785600
- Name: yolov8_m_gsconv_c3_sa_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_m_gsconv_c3_sa_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 18018918
    FLOPs: 60469785600
- Name: yolov8_m_gsconv_c3_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_m_gsconv_c3_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 20898702
    FLOPs: 61708416000
- Name: yolov8_m_gsconv_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_m_gsconv_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 24446862
    FLOPs: 74832000000
- Name: yolov8_n_gsconv_c3_sa_adam_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_n_gsconv_c3_sa_adam_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 2282326
    FLOPs: 6828851200
- Name: yolov8_n_gsconv_c3_sa_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_n_gsconv_c3_sa_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 2282326
    FLOPs: 6828851200
- Name: yolov8_n_gsconv_c3_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_n_gsconv_c3_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 2554126
    FLOPs: 6868172800
- Name: yolov8_n_gsconv_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_n_gsconv_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 2822926
    FLOPs: 7654604800
- Name: yolov8_s_fgafpn_no_csfm_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_s_fgafpn_no_csfm_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10721480
    FLOPs: 37074636800
- Name: yolov8_s_fgafpn_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_s_fgafpn_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 11579097
    FLOPs: 40125320192
- Name: yolov8_s_gsconv_c3_sa_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_s_gsconv_c3_sa_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 7987406
    FLOPs: 22976921600
- Name: yolov8_s_gsconv_c3_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_s_gsconv_c3_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 9292862
    FLOPs: 23488102400
- Name: yolov8_s_gsconv_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_s_gsconv_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 10368062
    FLOPs: 26633830400
- Name: yolov8_s_ipfa_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_s_ipfa_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10816382
    FLOPs: 35288883200
- Name: yolov8_s_p2_bifpn_csfm_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_s_p2_bifpn_csfm_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 8903385
    FLOPs: 58233838592
- Name: yolov8_s_p2_bifpn_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_s_p2_bifpn_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 8117448
    FLOPs: 54921011200
- Name: yolov8_s_p2_csfm_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_s_p2_csfm_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 11497177
    FLOPs: 39705889792
- Name: yolov8_s_p2_ipfa_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_s_p2_ipfa_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10034056
    FLOPs: 43045171200
- Name: yolov8_x_gsconv_c3_sa_adam_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_x_gsconv_c3_sa_adam_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 50264502
    FLOPs: 195296000000
- Name: yolov8_x_gsconv_c3_sa_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_x_gsconv_c3_sa_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 50264502
    FLOPs: 195296000000
- Name: yolov8_x_gsconv_c3_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_x_gsconv_c3_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 54187342
    FLOPs: 195664640000
- Name: yolov8_x_gsconv_visdrone
  In Collection: Ablations
  Config: configs/ablations/yolov8_x_gsconv_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 65131342
    FLOPs: 247274240000
- Name: aero_yolo_e_repaired_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_e_repaired_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 24366872
    FLOPs: 146209024000
- Name: aero_yolo_e_uav_rod
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_e_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 23151165
    FLOPs: 147962880000
- Name: aero_yolo_e_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_e_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 23159832
    FLOPs: 148011264000
- Name: aero_yolo_l_repaired_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_l_repaired_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 33290422
    FLOPs: 123478753280
- Name: aero_yolo_l_uav_rod
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_l_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 29297051
    FLOPs: 122024468480
- Name: aero_yolo_l_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_l_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 29303990
    FLOPs: 122063175680
- Name: aero_yolo_m_repaired_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_m_repaired_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 20128632
    FLOPs: 60662369280
- Name: aero_yolo_m_uav_rod
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_m_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 15916317
    FLOPs: 58333025280
- Name: aero_yolo_m_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_m_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 15921528
    FLOPs: 58362055680
- Name: aero_yolo_n_repaired_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_n_repaired_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 2476158
    FLOPs: 6755031040
- Name: aero_yolo_n_uav_rod
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_n_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 1907619
    FLOPs: 6470103040
- Name: aero_yolo_n_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_n_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 1909374
    FLOPs: 6479779840
- Name: aero_yolo_o_repaired_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_o_repaired_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 39957258
    FLOPs: 241916252160
- Name: aero_yolo_o_uav_rod
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_o_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 37471599
    FLOPs: 243863592960
- Name: aero_yolo_o_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_o_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 37481994
    FLOPs: 243921653760
- Name: aero_yolo_s_repaired_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_s_repaired_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 8964846
    FLOPs: 23026544640
- Name: aero_yolo_s_uav_rod
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_s_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 6771027
    FLOPs: 21788221440
- Name: aero_yolo_s_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 6774510
    FLOPs: 21807575040
- Name: aero_yolo_u_repaired_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_u_repaired_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 62299372
    FLOPs: 231245312000
- Name: aero_yolo_u_uav_rod
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_u_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 54014225
    FLOPs: 227346688000
- Name: aero_yolo_u_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_u_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 54022892
    FLOPs: 227395072000
- Name: aero_yolo_x_repaired_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_x_repaired_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 51985452
    FLOPs: 192742912000
- Name: aero_yolo_x_uav_rod
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_x_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 45749585
    FLOPs: 190482688000
- Name: aero_yolo_x_visdrone
  In Collection: Aero-YOLO
  Config: configs/aero_yolo_x_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 45758252
    FLOPs: 190531072000
- Name: cascade_rcnn_r50_fpn_visdrone
  In Collection: Baselines
  Config: configs/baselines/cascade_rcnn_r50_fpn_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 69179516
    FLOPs: 320524032000
- Name: faster_rcnn_r50_fpn_uav_rod
  In Collection: Baselines
  Config: configs/baselines/faster_rcnn_r50_fpn_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 41348181
    FLOPs: 209215232000
- Name: faster_rcnn_r50_fpn_visdrone
  In Collection: Baselines
  Config: configs/baselines/faster_rcnn_r50_fpn_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 41394306
    FLOPs: 209399552000
- Name: ssdlite_mobilenetv2_visdrone
  In Collection: Baselines
  Config: configs/baselines/ssdlite_mobilenetv2_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 3164508
    FLOPs: 5352758272
- Name: yolo11_l_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolo11_l_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 25318174
    FLOPs: 86853836800
- Name: yolo11_m_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolo11_m_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 20060702
    FLOPs: 67802316800
- Name: yolo11_n_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolo11_n_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 2591774
    FLOPs: 6380595200
- Name: yolo11_s_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolo11_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 9431646
    FLOPs: 21438156800
- Name: yolo11_x_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolo11_x_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 56885310
    FLOPs: 194819788800
- Name: yolo26_l_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolo26_l_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 26191764
    FLOPs: 86494617600
- Name: yolo26_m_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolo26_m_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 21788308
    FLOPs: 68124672000
- Name: yolo26_n_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolo26_n_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 2507700
    FLOPs: 5319475200
- Name: yolo26_s_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolo26_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 9955604
    FLOPs: 20782694400
- Name: yolo26_x_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolo26_x_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 58831668
    FLOPs: 193966387200
- Name: yolov3u_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov3u_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 103700158
    FLOPs: 282247577600
- Name: yolov5_l_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov5_l_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 46186759
    FLOPs: 107789516800
- Name: yolov5_m_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov5_m_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 20907687
    FLOPs: 47969280000
- Name: yolov5_n_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov5_n_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 1777447
    FLOPs: 4167065600
- Name: yolov5_s_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov5_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 7046599
    FLOPs: 15831449600
- Name: yolov5_x_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov5_x_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 86278375
    FLOPs: 203942912000
- Name: yolov5u_l_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov5u_l_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 53171038
    FLOPs: 134686720000
- Name: yolov5u_m_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov5u_m_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 25070910
    FLOPs: 63979008000
- Name: yolov5u_s_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov5u_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 9126046
    FLOPs: 23843840000
- Name: yolov5u_x_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov5u_x_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 97209022
    FLOPs: 246015488000
- Name: yolov8_l_mobilenetv3_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_l_mobilenetv3_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 25438846
    FLOPs: 80809621504
- Name: yolov8_l_uav_rod
  In Collection: Baselines
  Config: configs/baselines/yolov8_l_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 43630595
    FLOPs: 164807680000
- Name: yolov8_l_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_l_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 43637534
    FLOPs: 164846387200
- Name: yolov8_m_mobilenetv3_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_m_mobilenetv3_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 15788606
    FLOPs: 41880315904
- Name: yolov8_m_uav_rod
  In Collection: Baselines
  Config: configs/baselines/yolov8_m_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 25856883
    FLOPs: 78680832000
- Name: yolov8_m_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_m_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 25862094
    FLOPs: 78709862400
- Name: yolov8_n_mobilenetv3_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_n_mobilenetv3_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 2808446
    FLOPs: 5971298304
- Name: yolov8_n_uav_rod
  In Collection: Baselines
  Config: configs/baselines/yolov8_n_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 3011027
    FLOPs: 8081664000
- Name: yolov8_n_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_n_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 3012782
    FLOPs: 8091340800
- Name: yolov8_s_mobilenetv3_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_s_mobilenetv3_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 7653502
    FLOPs: 17493448704
- Name: yolov8_s_p2_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_s_p2_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10639560
    FLOPs: 36655206400
- Name: yolov8_s_uav_rod
  In Collection: Baselines
  Config: configs/baselines/yolov8_s_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 11135971
    FLOPs: 28431667200
- Name: yolov8_s_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 11139454
    FLOPs: 28451020800
- Name: yolov8_x_mobilenetv3_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_x_mobilenetv3_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 100
    Batch Size: 8
    Parameters: 39218622
    FLOPs: 125693077504
- Name: yolov8_x_uav_rod
  In Collection: Baselines
  Config: configs/baselines/yolov8_x_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 68153555
    FLOPs: 257378560000
- Name: yolov8_x_visdrone
  In Collection: Baselines
  Config: configs/baselines/yolov8_x_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 68162222
    FLOPs: 257426944000
- Name: cfc_net_r50_uav_rod
  In Collection: Comparators
  Config: configs/comparators/cfc_net_r50_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 37527051
    FLOPs: 182880466240
- Name: drone_yolo_s_visdrone
  In Collection: Comparators
  Config: configs/comparators/drone_yolo_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10936488
    FLOPs: 39535104000
- Name: li_yolov8_s_visdrone
  In Collection: Comparators
  Config: configs/comparators/li_yolov8_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 9608830
    FLOPs: 29628006400
    Note: li_yolov8_s is a reconstruction from its paper's abstract, and may differ
      from its authors' model.
- Name: rotated_retinanet_r50_uav_rod
  In Collection: Comparators
  Config: configs/comparators/rotated_retinanet_r50_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 36350582
    FLOPs: 163120307200
- Name: tph_yolov5_l_visdrone
  In Collection: Comparators
  Config: configs/comparators/tph_yolov5_l_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 60455156
    FLOPs: 152394944320
- Name: ts4net_r50_uav_rod
  In Collection: Comparators
  Config: configs/comparators/ts4net_r50_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 37433932
    FLOPs: 181583411200
    Note: ts4net_r50 is a reconstruction from its papers' abstracts, and may differ
      from its authors' model.
- Name: uav_yolov8_s_visdrone
  In Collection: Comparators
  Config: configs/comparators/uav_yolov8_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10347090
    FLOPs: 50706731520
- Name: yolov5_m_csl_uav_rod
  In Collection: Comparators
  Config: configs/comparators/yolov5_m_csl_uav_rod.py
  Metadata:
    Training Data: UAV-ROD
    Epochs: 100
    Batch Size: 8
    Parameters: 21598698
    FLOPs: 50175590400
- Name: if_yolo_s_visdrone
  In Collection: IF-YOLO
  Config: configs/if_yolo_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 300
    Batch Size: 8
    Parameters: 10973593
    FLOPs: 46515284992
- Name: uav_yolo_l_visdrone
  In Collection: Others
  Config: configs/uav_yolo_l_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 150
    Batch Size: 8
    Parameters: 34444244
    FLOPs: 157497753600
- Name: uav_yolo_n_visdrone
  In Collection: Others
  Config: configs/uav_yolo_n_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 150
    Batch Size: 16
    Parameters: 1998052
    FLOPs: 7281459200
- Name: uav_yolo_s_visdrone
  In Collection: Others
  Config: configs/uav_yolo_s_visdrone.py
  Metadata:
    Training Data: VisDrone2019-DET
    Epochs: 150
    Batch Size: 16
    Parameters: 7504692
    FLOPs: 25546752000
